//! HTTPS that ends in the enclave, with OpenSSL's client and curl.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

static WEB: LazyLock<PathBuf> = LazyLock::new(|| build("tests/programs/web"));

struct Web {
    server: Background,
    address: SocketAddr,
    sandbox: Sandbox,
}

fn certify(sandbox: &Sandbox, name: &str, key: &str) {
    let words = format!(
        "req -x509 -newkey {key} -noenc -subj /CN=web.test -addext subjectAltName=DNS:web.test -keyout {name}.key -out {name}.pem"
    );
    finish(Command::new("openssl").current_dir(&sandbox.dir).args(words.split(' ')), b"").ok();
}

impl Web {
    /// Four threads are all that it gets.
    fn start(timeout: u32) -> Self {
        let (sandbox, address) = (Sandbox::up(""), free_address());
        certify(&sandbox, "tls", "ec -pkeyopt ec_paramgen_curve:P-256");
        sandbox.pack(
            &WEB,
            "web.pkg",
            "--threads 4 --heap 128MiB --secret certificate=tls.pem --secret key=tls.key",
        );
        let run = format!("run web.pkg --host machine-1 -- {address} {timeout}");
        let server = Background::start(&mut bellerophon(&sandbox.dir, &run));
        wait_for("it listens", || TcpStream::connect(address).is_ok());
        Self { server, address, sandbox }
    }

    fn curl(&self, path: &str, options: &str) -> Outcome {
        let (mut curl, port) = (Command::new("curl"), self.address.port());
        curl.current_dir(&self.sandbox.dir).args([
            "-sSf",
            "--noproxy",
            "*",
            "--cacert",
            "tls.pem",
            "--resolve",
        ]);
        curl.args([
            format!("web.test:{port}:{}", self.address.ip()),
            format!("https://web.test:{port}{path}"),
        ]);
        finish(curl.args(options.split_whitespace()), b"")
    }

    /// A connection that has sent `text`.
    fn send(&self, text: &str) -> Background {
        let mut client = Command::new("openssl");
        client.args(["s_client", "-quiet", "-connect", &self.address.to_string()]);
        let client =
            client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut client = Background(client.unwrap());
        say(&mut client, text);
        client
    }
}

fn say(client: &mut Background, text: &str) {
    client.0.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
}

fn hear(client: &mut Background, end: &str) {
    let (mut heard, mut byte) = (Vec::new(), [0]);
    while !heard.ends_with(end.as_bytes()) {
        client.0.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
        heard.extend(byte);
    }
}

fn rest(client: &mut Background) -> Vec<u8> {
    let mut rest = Vec::new();
    client.0.stdout.as_mut().unwrap().read_to_end(&mut rest).unwrap();
    rest
}

const GET: &str = "GET / HTTP/1.1\r\nhost: web.test\r\n\r\n";
const POST: &str =
    "POST /echo HTTP/1.1\r\nhost: web.test\r\nexpect: 100-continue\r\ncontent-length: 7\r\n\r\n";

#[test]
fn idle_connections_hold_no_thread_and_no_client_harms_another() {
    let web = Web::start(600);
    let mut idle = Vec::from_iter((0..20).map(|_| web.send(GET)));
    idle.iter_mut().for_each(|client| hear(client, "hello"));
    web.sandbox.write("large", Sandbox::large());
    assert!(web.curl("/echo", "--data-binary @large").ok().0.stdout == Sandbox::large());
    assert!(web.curl("/large", "").ok().0.stdout == vec![7; 24 << 20]);
    web.curl("/timer", "").ok();

    assert_ne!(web.curl("/panic", "").status, 0);
    assert_ne!(web.curl("/", "--tls-max 1.2").status, 0);
    web.curl("/", &format!("-H long:{}", "x".repeat(20_000))).fails(22, "431");
    TcpStream::connect(web.address).unwrap().write_all(GET.as_bytes()).unwrap();
    hear(&mut web.send(&GET.replace("/ ", "/large ")), "200 OK");
    // More than it takes at once, so each place must be given back.
    drop(Vec::from_iter((0..300).map(|_| TcpStream::connect(web.address).unwrap())));
    assert_eq!(web.curl("/", "").ok().text(), "hello");
    for client in &mut idle {
        say(client, GET);
        hear(client, "hello");
    }
}

#[test]
fn unfinished_requests_cannot_fill_the_heap() {
    let web = Web::start(600);
    let (mut modest, piece) = (web.send(POST), vec![0; 1 << 20]);
    let mut greedy = Vec::from_iter((0..12).map(|_| web.send(&POST.replace(": 7", ": 100000000"))));
    // Together, more than the whole heap.
    for _ in 0..15 {
        greedy.retain(|client| client.0.stdin.as_ref().unwrap().write_all(&piece).is_ok());
    }
    assert!(greedy.len() < 6);
    say(&mut modest, "Pegasus");
    hear(&mut modest, "Pegasus");
}

#[test]
fn a_slow_handshake_head_body_or_reader_is_dropped() {
    let web = Web::start(1);
    let mut silent = TcpStream::connect(web.address).unwrap();
    silent.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let mut reader = web.send(&GET.replace("/ ", "/large "));
    hear(&mut reader, "200 OK");
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    for text in ["", "GET / HT", POST, GET] {
        let heard = rest(&mut web.send(text));
        assert_eq!(contains(&heard, b"200 OK"), text == GET);
    }
    assert!(rest(&mut reader).len() < 24 << 20);
}

#[test]
fn sigterm_finishes_open_requests_and_a_second_one_does_not_wait() {
    for signals in [1, 2] {
        let mut web = Web::start(600);
        let (mut idle, mut busy) = (web.send(GET), web.send(POST));
        hear(&mut idle, "hello");
        hear(&mut busy, "100 Continue\r\n\r\n");
        let terminate =
            |web: &Web| kill_process(Pid::from_child(&web.server.0), Signal::TERM).unwrap();
        terminate(&web);
        assert_eq!(rest(&mut idle), b"");
        assert!(TcpStream::connect(web.address).is_err());
        if signals == 1 {
            say(&mut busy, "Pegasus")
        } else {
            terminate(&web)
        }
        assert_eq!(rest(&mut busy).ends_with(b"\r\nPegasus"), signals == 1);
        assert_eq!(web.server.0.wait().unwrap().success(), signals == 1);
    }
}

#[test]
fn a_taken_address_or_an_unfit_key_is_named() {
    let web = Web::start(600);
    let Web { sandbox, address, .. } = &web;
    let run = || sandbox.run(&format!("run web.pkg --host machine-1 -- {address} 1"));
    run().fails(4, "cannot listen");
    certify(sandbox, "other", "ec -pkeyopt ec_paramgen_curve:P-256");
    certify(sandbox, "rsa", "rsa:2048");
    for (certificate, key, cause) in [
        ("tls.pem", "other.key", "not the first certificate's"),
        ("rsa.pem", "rsa.key", "not a P-256 key"),
        ("token", "tls.key", "not PEM"),
    ] {
        sandbox.pack(
            &WEB,
            "web.pkg",
            &format!("--secret certificate={certificate} --secret key={key}"),
        );
        run().fails(1, cause);
    }
}
