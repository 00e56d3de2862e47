//! A proxy on loopback between the command and the API server. A test can make any request fail.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use serde_json::json;

use super::roles::INSTALLER;
use super::{Api, ControlPlane};

pub struct Request {
    pub method: String,
    /// The path, including the query.
    pub path: String,
    pub body: String,
    content_type: String,
}

impl Request {
    /// Whether the request changes the cluster. A heartbeat of the command's lock does not count.
    pub fn is_write(&self) -> bool {
        let is_heartbeat = self.body.contains("lock-heartbeat") && !self.body.contains("unfinished");
        self.method != "GET" && !self.path.contains("dryRun=All") && !is_heartbeat
    }
}

pub enum Handling {
    Pass,
    Refuse(u16),
    /// The API server executes the request, and the connection closes before the answer.
    LoseAnswer,
    /// The API server never gets the request, and the client never gets an answer.
    Hang,
    /// The API server executes the request and the function is called, but the client never gets an answer.
    PassAndHang(Box<dyn FnOnce()>),
}

impl ControlPlane {
    /// Starts a proxy that asks `decide` about each request. Returns the flag that makes a command use the proxy, as
    /// the user `installer`.
    pub fn intercept(&self, decide: impl Fn(&Request) -> Handling + Send + Sync + 'static) -> String {
        let (listener, api, decide) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), self.api.as_user(INSTALLER), Arc::new(decide));
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (api, decide) = (api.clone(), decide.clone());
                thread::spawn(move || serve(&client, &api, &*decide));
            }
        });
        let kubeconfig = json!({
            "clusters": [{"name": "a", "cluster": {"server": format!("http://{address}")}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "users": [{"name": "a", "user": {}}],
            "current-context": "a",
        });
        let name = format!("kubeconfig-{}", address.port());
        std::fs::write(self.file(&name), kubeconfig.to_string()).unwrap();
        format!("--kubeconfig {name}")
    }
}

fn serve(mut client: &TcpStream, api: &Api, decide: &dyn Fn(&Request) -> Handling) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    while let Some(request) = read_request(&mut reader)? {
        let pass = || match api.send_as(&request.content_type, &request.method, &request.path, &request.body) {
            Ok(text) => (200, text),
            Err(refusal) => (refusal.code, refusal.message),
        };
        let (code, body) = match decide(&request) {
            Handling::Pass => pass(),
            Handling::Refuse(code) => {
                (code, json!({"kind": "Status", "code": code, "message": "a passing fault"}).to_string())
            }
            Handling::LoseAnswer => {
                pass();
                break;
            }
            Handling::Hang => return io::copy(&mut reader, &mut io::sink()).map(drop),
            Handling::PassAndHang(then) => {
                pass();
                then();
                return io::copy(&mut reader, &mut io::sink()).map(drop);
            }
        };
        client.write_all(format!("HTTP/1.1 {code} -\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    }
    Ok(())
}

fn read_request(reader: &mut BufReader<&TcpStream>) -> io::Result<Option<Request>> {
    let head: Vec<_> = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some([method, path, _]) =
        head.first().and_then(|line| <[&str; 3]>::try_from(Vec::from_iter(line.split(' '))).ok())
    else {
        return Ok(None);
    };
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = String::new();
    reader.take(header("content-length: ").parse().unwrap_or(0)).read_to_string(&mut body)?;
    Ok(Some(Request { method: method.into(), path: path.into(), body, content_type: header("content-type: ").into() }))
}
