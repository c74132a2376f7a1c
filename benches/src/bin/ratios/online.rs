//! Our model of a launch with an online verifier. `benches/programs/online` is its other half.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, SigningKey, VerifyingKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sgx_isa::Report;

use crate::cloud::{ANSWER, Cloud};
use crate::harness::{Table, take_turns};
use crate::plot::{self, Point};
use crate::relay::far_away;

const PROGRAM: &str = "online";

pub fn rows(cloud: &Cloud, table: &mut Table) -> Result<()> {
    cloud.pack(PROGRAM)?;
    let mrenclave = cloud.sign_plain(PROGRAM)?;
    let folder = manufacturer::Folder::open(&cloud.join("manufacturer"))?;
    let (tls, listener) = (server::tls(&folder.keys()?)?, TcpListener::bind("127.0.0.1:0")?);
    let (address, quoting_key) =
        (listener.local_addr()?, *SigningKey::from_slice(&[7; 32])?.verifying_key());
    thread::spawn(move || {
        for enclave in listener.incoming().flatten() {
            let _ = verify(enclave, Arc::clone(&tls), &quoting_key, mrenclave);
        }
    });

    let mut points = Vec::new();
    for round_trip_ms in [0, 10, 50, 100] {
        let verifier = far_away(address, Duration::from_millis(round_trip_ms))?;
        let args = format!("{verifier} {}", folder.manufacturer.server_key.0);
        let mut ours = || Ok(cloud.run(PROGRAM)?.time);
        let mut online = || Ok(cloud.run_plain(PROGRAM, &args)?.time);
        let times = take_turns(21, [&mut ours, &mut online])?;
        table.add(&format!("online-{round_trip_ms}ms"), None, times);
        let [ours_ms, online_ms] = times.map(|time| time.least_ms);
        points.push(Point { round_trip_ms: round_trip_ms as f64, ours_ms, online_ms });
    }
    Ok(fs::write(cloud.target.join("launch.svg"), plot::svg(&points))?)
}

fn verify(
    socket: TcpStream,
    tls: Arc<ServerConfig>,
    quoting_key: &VerifyingKey,
    mrenclave: [u8; 32],
) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = StreamOwned::new(ServerConnection::new(tls)?, socket);
    let mut quote = [0; Report::UNPADDED_SIZE + 64];
    stream.read_exact(&mut quote)?;
    let (report, signature) = quote.split_at(Report::UNPADDED_SIZE);
    quoting_key.verify(report, &Signature::from_slice(signature)?)?;
    let report = Report::try_copy_from(report).context("no report")?;
    let challenge = stream.conn.export_keying_material([0; 64], b"report", None)?;
    ensure!(report.reportdata == challenge && report.mrenclave == mrenclave, "another enclave");
    Ok(stream.write_all(&[ANSWER; 32])?)
}
