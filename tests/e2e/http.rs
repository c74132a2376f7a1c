//! The daemon's HTTP endpoint.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::support::*;

/// A connection that is kept alive.
struct Client(BufReader<TcpStream>);

impl Client {
    fn new(address: &str) -> Self {
        Self(BufReader::new(TcpStream::connect(address).unwrap()))
    }

    fn send(&mut self, request: &str, length: usize, body: &[u8]) -> (u16, Vec<u8>) {
        let head = format!("{request} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n");
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat()).unwrap();
        let head: Vec<String> = self
            .0
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "))
            .map_or(0, |n| n.parse().unwrap());
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).unwrap();
        (head[0][9..12].parse().unwrap(), body)
    }

    fn post(&mut self, path: &str, body: &[u8]) -> (u16, Vec<u8>) {
        self.send(&format!("POST {path}"), body.len(), body)
    }

    fn upload(&mut self, package: &[u8]) -> String {
        let (status, answer) = self.post("/v1/functions", package);
        assert_eq!(status, 201);
        format!(
            "/v1/functions/{}",
            serde_json::from_slice::<serde_json::Value>(&answer).unwrap()["id"].as_str().unwrap()
        )
    }
}

/// The status and the code of an error, which also has a sentence.
fn rejection((status, body): (u16, Vec<u8>)) -> String {
    let answer: serde_json::Value = serde_json::from_slice(&body).unwrap();
    assert!(answer["error"].is_string(), "{answer}");
    format!("{status} {}", answer["code"].as_str().unwrap())
}

fn address(sandbox: &Sandbox) -> String {
    sandbox.status("machine-1")["http"].as_str().unwrap().into()
}

#[test]
fn packages_are_uploaded_invoked_and_deleted() {
    let sandbox = Sandbox::up("--machines 2");
    sandbox.pack_example("add", "");
    sandbox.pack_example("prime", "");
    let address = address(&sandbox);
    assert!(address.starts_with("127."));
    let post = |path: &str, body: &[u8]| Client::new(&address).post(path, body);
    let [add, prime] =
        ["add.pkg", "prime.pkg"].map(|name| Client::new(&address).upload(&sandbox.read(name)));
    assert_eq!(post(&format!("{add}/invoke?export=add&arg=2&arg=-5"), b""), (200, b"-3\n".into()));
    assert_eq!(sandbox.files("machine-1/packages").len(), 2, "where the daemon keeps them alive");

    sandbox.run("seal add.pkg --manufacturer manufacturer.toml --for machine-1/card.toml --export add -o call -- 20 22").ok();
    let (status, result) = post(&format!("{add}/invoke?sealed=true"), &sandbox.read("call"));
    sandbox.write("result", result);
    assert_eq!(
        (status, sandbox.run("open add.pkg result --answers call").ok().text()),
        (200, "42\n")
    );

    assert_eq!(
        rejection(post(&format!("{prime}/invoke?sealed=true"), &sandbox.read("call"))),
        "403 other-purpose"
    );
    assert_eq!(
        rejection(post(&format!("{prime}/invoke?export=nth_prime&arg=0"), b"")),
        "422 function-failed"
    );
    assert_eq!(rejection(post(&format!("{add}/invoke?export=add&arg=2"), b"")), "400 bad-call");
    assert_eq!(rejection(post(&format!("{add}/invoke?colour=red"), b"")), "400 usage");
    assert_eq!(rejection(post("/v1/functions", b"not a package")), "400 not-a-package");
    assert_eq!(rejection(post("/v1/functions/..%2Fhost.toml/invoke", b"")), "404 bad-path");
    assert_eq!(
        rejection(Client::new(&address).send("POST /v1/functions", 1 << 30, b"")),
        "413 too-large"
    );
    assert_eq!(Client::new(&address).send(&format!("DELETE {add}"), 0, b"").0, 204);
    assert_eq!(
        rejection(post(&format!("{add}/invoke?export=add&arg=2&arg=3"), b"")),
        "404 bad-path"
    );

    let mut page = Client::new(&address);
    page.0
        .get_mut()
        .write_all(b"POST /v1/functions HTTP/1.1\r\nHost: test\r\nOrigin: null\r\n\r\n")
        .unwrap();
    assert!(page.0.lines().next().unwrap().unwrap().contains("403"));

    // Each of these holds a place while its body does not come.
    let stall = |_| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream
            .write_all(b"POST /v1/functions HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n")
            .unwrap();
        stream
    };
    let stalled: Vec<TcpStream> = (0..140).map(stall).collect();
    let status = || post(&format!("{prime}/invoke?export=nth_prime&arg=1"), b"").0;
    wait_for("it is busy", || status() == 429);
    drop(stalled);
    wait_for("it serves again", || status() == 200);
}

#[test]
fn sixty_four_callers_each_get_their_own_answers_in_flat_memory() {
    let sandbox = Sandbox::up("");
    sandbox.pack_example("add", "");
    let address = address(&sandbox);
    let add = Client::new(&address).upload(&sandbox.read("add.pkg"));
    let resident_kib_after = |calls: i64| {
        let left = AtomicI64::new(calls);
        std::thread::scope(|scope| {
            for caller in 0..64 {
                let (mut client, left, add) = (Client::new(&address), &left, &add);
                scope.spawn(move || {
                    while let call @ 1.. = left.fetch_sub(1, Relaxed) {
                        let own = caller * 1_000_000;
                        let answer = client
                            .post(&format!("{add}/invoke?export=add&arg={own}&arg={call}"), b"");
                        assert_eq!(answer, (200, format!("{}\n", own + call).into()));
                    }
                });
            }
        });
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            sandbox.pid("machine-1").as_raw_nonzero()
        ))
        .unwrap();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        resident.unwrap().trim().parse::<u64>().unwrap()
    };
    let (warm, after) = (resident_kib_after(2_000), resident_kib_after(8_000));
    eprintln!("the daemon's memory went from {warm} to {after} KiB");
    assert!(after < warm + 4096, "{warm} KiB grew to {after} KiB");
}
