//! A thousand keep-alive clients of one `Router`: in an enclave of eight threads, and on tokio outside.

#[path = "../../../programs/service/src/router.rs"]
mod router;

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::cloud::{Cloud, HOST};
use crate::harness::{Table, take_turns, wall};

const CLIENTS: usize = 1000;
const REQUESTS_EACH: usize = 100;
const CERTIFICATE: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE -keyout tls.key -out tls.pem";

type Client = TlsStream<TcpStream>;

struct Running(Child);

pub fn rows(cloud: &Cloud, table: &mut Table) -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let mut openssl = Command::new("openssl");
    ensure!(
        openssl
            .current_dir(cloud.join("."))
            .args(CERTIFICATE.split_whitespace())
            .output()?
            .status
            .success()
    );
    cloud.pack_with(
        "service",
        "--threads 8 --heap 128MiB --secret certificate=tls.pem --secret key=tls.key",
    )?;
    row(cloud, table, "https", 4)?;
    row(cloud, table, "https-one-worker", 1)
}

/// Both servers run their handlers on that many `workers`.
fn row(cloud: &Cloud, table: &mut Table, name: &'static str, workers: usize) -> Result<()> {
    let certificate = CertificateDer::from_pem_file(cloud.join("tls.pem"))?;
    let inside = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut run = cloud
        .command("bellerophon", &format!("run service.pkg --host {HOST} -- {inside} {workers}"));
    let _enclave = Running(run.stderr(Stdio::null()).spawn()?);
    let baseline = Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outside =
        serve(&baseline, &certificate, PrivateKeyDer::from_pem_file(cloud.join("tls.key"))?)?;

    let (load, mut roots) =
        (Builder::new_current_thread().enable_all().build()?, RootCertStore::empty());
    roots.add(certificate)?;
    let config =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let tls =
        TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    let (mut ours, mut theirs) =
        (load.block_on(connect(&tls, inside))?, load.block_on(connect(&tls, outside))?);
    let round = |clients: &mut Vec<Client>| wall(|| load.block_on(ask_all(clients)));
    let times = take_turns(7, [&mut || round(&mut ours), &mut || round(&mut theirs)])?;
    table.add(name, Some(2.0), times);
    let [ours, theirs] = times.map(|time| (CLIENTS * REQUESTS_EACH) as f64 / time.least_ms * 1e3);
    println!(
        "{CLIENTS} clients and no failure: {ours:.0} requests a second, and {theirs:.0} outside"
    );
    Ok(())
}

/// The enclave's one suite, so that both sides and the clients do the same work.
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring;
    #[expect(deprecated, reason = "it lacks post-quantum groups, as does the enclave")]
    let mut provider = ring::default_provider();
    provider.cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    provider.into()
}

fn serve(
    runtime: &Runtime,
    certificate: &CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Result<SocketAddr> {
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(vec![certificate.clone()], key)?;
    let (tls, router) = (TlsAcceptor::from(Arc::new(config)), router::router());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (tls, service) = (tls.clone(), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move {
                socket.set_nodelay(true)?;
                let (mut http, stream) =
                    (http1::Builder::new(), TokioIo::new(tls.accept(socket).await?));
                http.timer(TokioTimer::new()).auto_date_header(false);
                anyhow::Ok(http.serve_connection(stream, service).await?)
            });
        }
    });
    Ok(address)
}

async fn connect(tls: &TlsConnector, address: SocketAddr) -> Result<Vec<Client>> {
    let started = Instant::now();
    while TcpStream::connect(address).await.is_err() {
        ensure!(started.elapsed() < Duration::from_secs(30), "the server did not start");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let mut clients = Vec::new();
    while clients.len() < CLIENTS {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        clients.push(tls.connect("localhost".try_into()?, socket).await?);
    }
    Ok(clients)
}

/// All at once, each waiting for one answer before its next request.
async fn ask_all(clients: &mut Vec<Client>) -> Result<()> {
    let mut asking = JoinSet::from_iter(clients.drain(..).map(async |mut client| {
        let mut answer = Vec::with_capacity(512);
        for _ in 0..REQUESTS_EACH {
            client.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").await?;
            answer.clear();
            while !answer.ends_with(router::BODY.as_bytes()) {
                ensure!(client.read_buf(&mut answer).await? > 0, "the server hung up");
            }
            ensure!(answer.starts_with(b"HTTP/1.1 200 "));
        }
        Ok(client)
    }));
    while let Some(client) = asking.join_next().await {
        clients.push(client?.context("a client failed")?);
    }
    Ok(())
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
