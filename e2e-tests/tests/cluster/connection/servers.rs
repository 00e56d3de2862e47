//! A fake proxy and a fake OIDC issuer, both on loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use e2e_tests::cluster::{ControlPlane, eventually, free_port};
use serde_json::json;

/// Supports HTTP CONNECT and SOCKS5. It ignores the requested address, and always connects to one port on loopback.
pub struct Proxy {
    pub address: String,
    requests: Arc<Mutex<String>>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = proxy.requests.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(request) = handshake(&mut client) else { continue };
                requests.lock().unwrap().push_str(&request);
                let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
                pipe(client.try_clone().unwrap(), server.try_clone().unwrap());
                pipe(server, client);
            }
        });
        proxy
    }

    /// Returns the requests of clients since the last call.
    pub fn requests(&self) -> String {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Write)
    });
}

fn take(client: &mut TcpStream, count: u8) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count.into()];
    client.read_exact(&mut bytes).map(|()| bytes)
}

fn take_counted(client: &mut TcpStream) -> io::Result<String> {
    let count = take(client, 1)?[0];
    Ok(String::from_utf8_lossy(&take(client, count)?).into())
}

fn handshake(client: &mut TcpStream) -> io::Result<String> {
    let mut request = take(client, 1)?;
    if request == [5] {
        return socks_handshake(client);
    }
    while !request.ends_with(b"\r\n\r\n") {
        request.extend(take(client, 1)?);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(String::from_utf8_lossy(&request).into())
}

fn socks_handshake(client: &mut TcpStream) -> io::Result<String> {
    let has_password = take_counted(client)?.contains('\u{2}');
    client.write_all(&[5, if has_password { 2 } else { 0 }])?;
    let mut login = String::new();
    if has_password {
        take(client, 1)?;
        login = format!("{}:{}@", take_counted(client)?, take_counted(client)?);
        client.write_all(&[1, 0])?;
    }
    let is_name = take(client, 4)?[3] == 3;
    let host = if is_name { take_counted(client)? } else { format!("{:?}", take(client, 4)?) };
    take(client, 2)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(format!("SOCKS {login}{host}"))
}

/// Accepts each refresh token once: `refresh-0`, then `refresh-1`, and so on.
pub struct Issuer {
    pub url: String,
    refreshes: Arc<Mutex<usize>>,
    _running: tokio::runtime::Runtime,
}

impl Issuer {
    pub fn start(plane: &ControlPlane, id_token: String) -> Self {
        let (port, refreshes) = (free_port(), Arc::new(Mutex::new(0)));
        let (url, count) = (format!("https://127.0.0.1:{port}"), refreshes.clone());
        let discovery = Json(json!({"token_endpoint": format!("{url}/token")}));
        let token = move |headers: HeaderMap, form: String| async move {
            let mut count = count.lock().unwrap();
            let has = |field: &str| form.split('&').any(|it| it == field);
            // The header is private:secret.
            let is_private = headers.get("authorization").is_some_and(|it| it == "Basic cHJpdmF0ZTpzZWNyZXQ=");
            if !(is_private || has("client_id=public")) || !has(&format!("refresh_token=refresh-{count}")) {
                return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"})));
            }
            *count += 1;
            let refresh_token = format!("refresh-{count}");
            (StatusCode::OK, Json(json!({"access_token": "a", "id_token": id_token, "refresh_token": refresh_token})))
        };
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(move || async move { discovery }))
            .route("/token", post(token));

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let tls = runtime.block_on(RustlsConfig::from_pem_file(plane.file("tls.crt"), plane.file("tls.key"))).unwrap();
        // kubectl would choose HTTP/2, which this build of the server does not support.
        let mut tls = (*tls.get_inner()).clone();
        tls.alpn_protocols.clear();
        let address = std::net::SocketAddr::from(([127, 0, 0, 1], port));
        let server = axum_server::bind_rustls(address, RustlsConfig::from_config(tls.into()));
        runtime.spawn(server.serve(router.into_make_service()));
        eventually("the issuer listens", || TcpStream::connect(address).is_ok());
        Self { url, refreshes, _running: runtime }
    }

    pub fn refreshes(&self) -> usize {
        *self.refreshes.lock().unwrap()
    }
}
