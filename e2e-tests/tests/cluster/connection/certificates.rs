//! Uses openssl to create the kinds of certificates that real clusters have.

use std::process::Command;

use e2e_tests::{run, try_run};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const MARKED_AS_CA: &str = "basicConstraints=critical,CA:TRUE";

/// The API server presents `NAME.crt` to a client that asks for `NAME.test`.
const SERVERS: [&str; 7] = ["marked", "misnamed", "expired", "signed", "issued", "old", "other"];

pub struct Certificates(tempfile::TempDir);

impl Certificates {
    pub fn make() -> Self {
        let made = Self(tempfile::tempdir().unwrap());
        let server = |name: &str| format!("subjectAltName=DNS:{name}.test");
        let marked = |name| format!("{MARKED_AS_CA}\n{}", server(name));
        made.sign("expired", "/CN=expired", "-signkey expired.key -days 0", &marked("expired"));
        made.sign("ca", "/CN=ca", "-signkey ca.key", MARKED_AS_CA);
        made.sign("marked", "/CN=marked", "-signkey marked.key", &marked("marked"));
        made.sign("misnamed", "/CN=misnamed", "-signkey misnamed.key", &marked("elsewhere"));
        // The same subject and name as `marked`, with another key.
        made.sign("other", "/CN=marked", "-signkey other.key", &marked("marked"));

        let by_ca = "-CA ca.crt -CAkey ca.key";
        made.sign("signed", "/CN=signed", by_ca, &server("signed"));
        made.sign("issued", "/CN=issued", by_ca, &marked("issued"));
        made.sign("client", "/CN=ann/O=system:masters", by_ca, "extendedKeyUsage=clientAuth");
        made.sign("nobody", "/CN=nobody", by_ca, "extendedKeyUsage=clientAuth");
        made.version_1("old", "/CN=old.test/O=system:masters");
        made.openssl("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521 -out p521.key");
        made
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn api_server_flags(&self) -> String {
        let serve = |name| format!("--tls-sni-cert-key {0}.crt,{0}.key:{name}.test", self.path(name));
        format!("{} --client-ca-file {}", SERVERS.map(serve).join(" "), self.path("ca.crt"))
    }

    fn sign(&self, name: &str, subject: &str, signer: &str, extensions: &str) {
        std::fs::write(self.path("extensions"), extensions).unwrap();
        self.openssl(&format!("req -new {NEW_KEY} -keyout {name}.key -out request -subj {subject}"));
        self.openssl(&format!("x509 -req -in request -set_serial 1 {signer} -extfile extensions -out {name}.crt"));
    }

    /// Before 3.2, openssl has no `-x509v1`, and makes version 1 whenever there are no extensions.
    fn version_1(&self, name: &str, subject: &str) {
        let make = format!("req -config /dev/null {NEW_KEY} -keyout {name}.key -subj {subject}");
        let sign = format!("-CA ca.crt -CAkey ca.key -set_serial 1 -out {name}.crt");
        if try_run(&mut self.command(&format!("{make} -x509v1 {sign}")), "").is_err() {
            self.openssl(&format!("{make} -new -out request"));
            self.openssl(&format!("x509 -req -in request {sign}"));
        }
        assert!(self.openssl(&format!("x509 -in {name}.crt -noout -text")).contains("Version: 1"));
    }

    fn openssl(&self, arguments: &str) -> String {
        run(&mut self.command(arguments), "")
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("openssl");
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command
    }
}
