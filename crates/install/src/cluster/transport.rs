//! Sends one request to the API server, with a timeout, and retries it after a temporary failure.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::{Method, Request, header};
use kube::Client;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::Connection;

/// The pause before each retry.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// The API server's answer to a request that it did not carry out.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Refusal {
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.code)
    }
}

/// Turns a refusal with this status code into `None`.
pub(crate) fn unless_refused<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if Refusal::code_of(&error) == Some(code) => Ok(None),
        result => result.map(Some),
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.code == 401 { f.write_str("; log in again, the same way as for kubectl") } else { Ok(()) }
    }
}

impl std::error::Error for Refusal {}

pub struct Reply {
    pub object: Value,
    pub warnings: Vec<String>,
}

/// A request body: the part of its content type after `application/`, and its JSON.
pub(super) type Body<'b> = (&'b str, &'b Value);

pub(super) struct Transport {
    pub client: Client,
    pub server: String,
    runtime: Runtime,
    timeout: Duration,
}

impl Transport {
    pub fn connect(connection: &Connection) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (client, server) = runtime.block_on(connection.client())?;
        Ok(Self { client, server, runtime, timeout: connection.request_timeout })
    }

    /// The first try may have been carried out, so every write must be safe to send twice.
    pub fn send(&self, method: &Method, path: &str, query: &[(&str, &str)], body: Option<Body<'_>>) -> Result<Reply> {
        let given = query.iter().filter(|(_, value)| !value.is_empty());
        let uri = format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish());
        for pause in PAUSES {
            match self.send_once(method, &uri, body) {
                Err(error) if Refusal::code_of(&error).is_none_or(|code| code >= 500) => sleep(pause),
                answer => return answer,
            }
        }
        self.send_once(method, &uri, body)
    }

    fn send_once(&self, method: &Method, uri: &str, body: Option<Body<'_>>) -> Result<Reply> {
        let (content_type, body) =
            body.map_or(("json", Vec::new()), |(kind, body)| (kind, body.to_string().into_bytes()));
        let request = Request::builder().method(method).uri(uri);
        let request = request.header(header::CONTENT_TYPE, format!("application/{content_type}")).body(body.into())?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            anyhow::Ok((head, body.collect_bytes().await?))
        };
        let timed_out = |_| anyhow!("no answer in {:?}; to wait longer, pass --request-timeout", self.timeout);
        let answer =
            self.runtime.block_on(async { tokio::time::timeout(self.timeout, exchange).await.map_err(timed_out)? });
        let (head, body) =
            answer.map_err(|error| anyhow!("cannot reach the cluster at {}: {}", self.server, error.root_cause()))?;
        let object = serde_json::from_slice::<Value>(&body);
        if !head.status.is_success() {
            let message = object.ok().and_then(|status| Some(status["message"].as_str()?.to_owned()));
            return Err(Refusal {
                code: head.status.as_u16(),
                message: message.unwrap_or_else(|| head.status.to_string()),
            }
            .into());
        }
        let warnings = head
            .headers
            .get_all(header::WARNING)
            .iter()
            .map(|it| String::from_utf8_lossy(it.as_bytes()).into())
            .collect();
        Ok(Reply {
            object: object.with_context(|| {
                format!(
                    "the answer from {} is not JSON. Check that the kubeconfig's server is a Kubernetes API server",
                    self.server
                )
            })?,
            warnings,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_timeout_below_one_second_is_reported_exactly() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let cluster = json!({"server": format!("http://{}", silent.local_addr().unwrap())});
        let contexts = json!([{"name": "a", "context": {"cluster": "a"}}]);
        let config = json!({"clusters": [{"name": "a", "cluster": cluster}], "contexts": contexts});
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        let connection = Connection {
            kubeconfig: Some(file.path().into()),
            context: Some("a".to_owned()),
            namespace: None,
            as_user: None,
            as_groups: Vec::new(),
            request_timeout: Duration::from_millis(900),
        };
        let error = Transport::connect(&connection).unwrap().send_once(&Method::GET, "/api", None).err().unwrap();
        assert!(error.to_string().contains("no answer in 900ms"), "{error}");
    }
}
