//! A program written against the first release. It must go on building, and is never changed.
//!
//! It names each public item that has moved or has a successor, with its whole type, and one item
//! of each other crate. Run, it reads the stored sample in the folder that it is given.

#![allow(dead_code, clippy::type_complexity)]

use std::io;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use files::{Access, Card, Document, Enrolment, Failure, Kind, ManufacturerFile, Result, time};
use host::control::{self, Command, Daemon, Serving};
use host::launch::{Launch, Surroundings};
use host::{Carrier, ClockRecord, Folder, Machine, Report, Service, Trust};
use image::{Author, SignedImage, SigningKey};
use platform::Driver;
use platform::emulator::{Fuses, RootKey};
use platform::runner::World;
use protocol::enclave::{File, Host, Status};
use protocol::function::{Fault, Invocation, Outcome};
use protocol::{Bytes, CpuId, Firmware, Major, Manufacturer, Period, Refusal, Silicon, Timestamp};
use provider::Office;
use server::{Enrolled, Factory, Keys, Registry, Roots, Scope, TpmChange};
use surname::{HashKey, Strength, Surnaming};
use unlock::message::{Hello, Peer, Reply};
use unlock::table::{MAX_RANGES, Range};

#[derive(serde::Serialize, serde::Deserialize)]
struct Note {
    #[serde(with = "time::period")]
    every: Period,
    #[serde(with = "time::timestamp")]
    from: Timestamp,
}

impl Document for Note {
    const KIND: &str = "note";
    const ABOUT: &str = "A caller's own kind of document.";
}

fn main() -> Result<()> {
    let sample = PathBuf::from(std::env::args_os().nth(1).ok_or(Failure::usage("name a sample"))?);
    let manufacturer = ManufacturerFile::read(&sample.join(Factory::MANUFACTURER))?;
    let folder = Folder::open(&sample.join("machine-1"))?;
    let identity = Card::load(&folder.join(Folder::CARD))?.identity(manufacturer.id())?;
    let bytes = files::read(&sample.join("hello.pkg"), encryptor::Package::MAX_SIZE)?;
    let package = encryptor::Package::parse(&bytes).map_err(Failure::usage)?;
    assert_eq!(package.header.identity, identity);
    assert_eq!(Office::open(&sample.join("provider"))?.provider(), identity.provider);
    assert_eq!(Factory::open(&sample.join("manufacturer"))?.manufacturer, manufacturer);

    let path = Path::new("note.toml");
    Note { every: identity.provider.minor, from: time::now() }.save(path)?;
    assert_eq!(Note::load(path)?.every, identity.provider.minor);
    let Failure { kind, message } = Card::load(path).err().expect("a note is no card");
    assert_eq!((kind, &message[..]), (Kind::Usage, "note.toml is a note file, not a card file"));
    let own = Failure { kind: Kind::Refused, message: "a caller's own".into() };
    let fill = |_: &std::fs::File| Err(io::Error::other(own.clone()));
    assert_eq!(files::write_file(path, Access::Public, fill), Err(own));
    assert!(Daemon::find(&folder)?.is_none() && sdk::secret("none").is_none());
    println!("{}", identity.target);
    Ok(())
}

fn files_items(kind: Kind, membership: files::Membership, provider: files::ProviderFile) {
    let (Kind::Program | Kind::Usage | Kind::Refused | Kind::Environment) = kind;
    let _: (&files::Secret, Period, &str) =
        (&membership.token, provider.minor, files::EMULATED_NOTICE);
    let _: fn(&[u8]) -> Option<String> = files::describe;
    let _: fn(&[u8]) -> String = files::why_not_a_document;
    let _: fn(&Path, &[u8], &str) -> Failure = files::wrong_kind;
    let _: fn(&Path, u64) -> Result<Vec<u8>> = files::read_start;
    let _: fn(&Path, &[u8], u64) -> Result<Vec<u8>> = files::read_marked;
    let _: fn(&Path, Access, &[u8]) -> Result<bool> = files::write_new;
    let _: fn(&Path, Access) -> Result<()> = files::create_dir;
    let _: fn(&Path, usize) -> Result<()> = files::check_room;
    let _: (fn(&Path) -> Result<()>, fn(&Path)) = (files::check_owner, files::sweep);
    let _: Result<()> = files::write(Path::new(""), Access::Private, |out| out.flush());
    let _: [fn(&str) -> Result<Timestamp, String>; 3] =
        [time::parse_timestamp, time::parse_expiry, time::parse_past];
    let _: fn(&str) -> Result<Period, String> = time::parse_period;
    let _: (fn(Timestamp) -> String, fn(u64) -> String) = (time::show, time::show_seconds);
    let _: [fn(&Enrolment, &Path) -> Result<()>; 2] = [Enrolment::save, Enrolment::create];
}

fn host_items(folder: Folder, report: Report, record: ClockRecord, serving: Serving) -> Result<()> {
    let host::Config {
        servers: _,
        tpm: _,
        emulated_cpu: _,
        launch_group: _,
        admin_group: _,
        metrics: _,
        functions,
    } = &folder.config;
    let host::Functions { http: _, isolation, fuel: _ } = functions;
    let (host::Isolation::Shared | host::Isolation::PerTenant) = isolation;
    let Serving { http: _, metrics: _, function_enclaves: _ } = serving;
    let _: Option<Timestamp> = report.keys_until();
    let Report { cpu: _, keys: _, problem } = report;
    let jump = ClockRecord::take().jump(&folder, Period(std::num::NonZeroU32::MIN));
    let _: [Option<Failure>; 2] = [problem, jump.map(|jump| jump.failure)];
    let ClockRecord { time: _, boot: _, uptime: _ } = record;
    let host::FusesFile(Fuses { .. }) = Document::load(&folder.dir)?;

    let _: fn(&Folder) -> Result<Arc<dyn Driver>> = Folder::cpu;
    let _: fn(&Folder) -> Silicon = Folder::silicon;
    let _: fn(&Folder, &str) -> Result<Vec<u8>> = Folder::enclave;
    let _: fn(&Folder) -> Result<()> = Folder::check_keystore_has_room;
    let _: fn(&Folder, File) -> PathBuf = Folder::keystore_path;
    let _: fn(&Path, &str) -> PathBuf = Folder::enclave_path;
    let _: fn(&[u8; 32]) -> String = Folder::function_enclave;
    let _: fn(Folder, &Path, &Path, tpm::Curve, Vec<u8>) -> Result<Enrolment> = Machine::init;
    let _: fn(Folder) -> Result<Machine> = Machine::open;
    let _: fn(&Machine) -> Result<Peer> = Machine::introduce;
    let _: fn(&Machine, Vec<u8>, Vec<u8>) -> Result<Vec<u8>> = Machine::unlock;
    let _: fn(&Machine, Vec<u8>, Major) -> Result<Vec<u8>> = Machine::reencrypt;
    let _: fn(&Machine, Vec<u8>, CpuId) -> Result<Vec<u8>> = Machine::balance;
    let _: (fn(&Machine), fn(&Machine) -> Result<Report>) = (Machine::unload, Machine::report);
    let _: fn(&Machine, Trust) -> Result<Status> = Machine::rotate;
    let _: [fn(&Machine) -> Result<Status>; 2] = [Machine::provision, Machine::start_over];
    let _: fn(&Machine, u64) -> Result<Status> = Machine::keep_current;
    let _: fn(&dyn Driver, &SignedImage, usize, Arc<dyn Host + Send + Sync>) -> Result<Service> =
        Service::start;
    let _: fn(&Service, &Invocation) -> Result<Result<Vec<u8>, Refusal>> = Service::invoke;
    let _: fn(&Service, &u8) -> Result<Result<Vec<u8>, Refusal>> = Service::ask;
    let _: (fn(&Service) -> bool, fn(&Service) -> Peer) = (Service::is_running, Service::peer);
    let carrier: Carrier = Carrier::new(&folder).share().with_server("")?;
    let _: Option<Failure> = carrier.with_tpm(|_: &mut tpm_device::Device| carrier.take_trouble());
    let _: Arc<dyn Host + Send + Sync> = Arc::new(carrier);
    let _: fn(&str) -> io::Result<TcpStream> = host::connect;
    let _: fn(Fault) -> Failure = host::explain_fault;
    let _: fn(bool) -> Result<()> = host::check_limits;
    let _: fn(&[u8]) -> Result<Outcome> = host::plain_outcome;
    let _: fn(&Folder) -> Option<Bytes<32>> = host::receipt_enclave;
    let _: fn(Folder) -> Result<()> = host::daemon::serve;

    let _: Status = control::ask(&folder, Command::Rotate(Trust::Uptime))?;
    let _: Vec<u8> = Daemon::connect(&folder)?.ask(&Command::Introduce)?;
    let _: fn(&dyn Driver, &SignedImage) -> Result<Launch> = Launch::load;
    let _: fn(&Launch, &mut Daemon, &[u8]) -> Result<()> = Launch::unlock;
    let _: fn(&Launch, &mut Daemon, &[u8]) -> Result<[Range; MAX_RANGES]> = Launch::fetch_key;
    let _: fn(&Launch, Peer, &[u8]) -> Result<Hello> = Launch::greet;
    let _: fn(&Launch, &Reply) -> Result<[Range; MAX_RANGES]> = Launch::decrypt;
    let _: fn(&Launch, &[Range]) -> Result<()> = Launch::restrict;
    let _: fn(&Launch) -> Result<()> = Launch::open;
    let _: fn(Launch, &[&[u8]], Arc<dyn World>) -> Result<()> = Launch::run;
    let _: fn(platform::Enclave) -> Launch = |enclave| Launch { enclave };
    let Folder { dir, config } = folder;
    let world: Arc<Surroundings> = Surroundings::new(Folder { dir, config });
    let _: (Option<Failure>, Arc<dyn World>) = (world.refusal(), world);
    Ok(())
}

async fn server_items(factory: Factory, enrolled: Enrolled, root: RootKey) -> Result<()> {
    let server::Config {
        listen: _,
        admin_listen: _,
        database: _,
        tpm: _,
        max_connections: _,
        requests_per_minute: _,
    } = server::Config::default().overridden()?;
    let _: fn(&server::Config, &Path) -> Result<()> = server::Config::save;
    let _: fn(&Path, Silicon, protocol::Schedule, server::Config) -> Result<Factory> =
        Factory::create;
    let _: fn(&Path, &Path, &Path, server::Config) -> Result<Factory> = Factory::restore;
    let _: fn(&Factory, &Keys, &Path, &Path) -> Result<()> = Factory::export;
    let _: fn(&Factory, [u8; 16]) -> Result<(CpuId, Fuses)> = Factory::make_cpu;
    let _: [fn(&Keys) -> Result<SigningKey>; 2] = [Keys::enclave_signer, Keys::function_signer];
    let _: fn(&Keys) -> Result<protocol::PublicKey> = Keys::enrolment_public_key;
    let _: fn(&Keys, &Manufacturer, &Scope) -> Result<Keys> = Keys::delegate;
    let _: fn(&[PathBuf], &[PathBuf]) -> Result<Roots> = Roots::read;
    let _: fn(&Path, &Keys, Option<&Roots>) -> Result<Enrolled> = Enrolled::read;
    let _: fn(&Path) -> Result<Vec<u8>> = server::read_certificate;
    let _: (fn() -> Result<()>, fn(&Path) -> Result<()>) =
        (server::forbid_core_dumps, server::serve);
    let _ = Scope { providers: Vec::new(), firmware: Vec::new(), epochs: 0..1 };

    let (keys, registry): (Keys, Registry) = (factory.keys()?, factory.registry().await?);
    let _: (bool, &PathBuf, &str) = (keys.is_master(), &factory.dir, server::Config::FILE);
    let _: Option<Failure> = server::tls_config(&keys).err();
    let Enrolled { machine, endorsement_key, verifier } = enrolled;
    let machines = [Ok(Enrolled { machine, endorsement_key, verifier })].into_iter();
    let _: Result<u64> = registry.enrol(&keys, machines, TpmChange::Refuse).await;
    let _: Result<()> = registry.record_root_key(&keys, machine.cpu, &root).await;
    let _: Result<()> = registry.set_level(machine.svn, Firmware(1), false).await;
    let _: Result<()> = registry.retire(Firmware(1)).await;
    registry.revoke(machine.cpu).await
}

fn other_items(office: Office, cpu: CpuId, author: Author, draft: SignedImage) -> Result<()> {
    let _: fn(&Path, Period) -> Result<Office> = Office::create;
    let _: (fn(&Office, &TcpListener), &str) = (provider::serve, Office::PUBLIC_FILE);
    office.add(cpu, None, String::new(), |membership| membership.save(Path::new("")))?;
    let _: fn(&Path, Strength) -> Result<HashKey> = HashKey::create;
    let _: fn(&Path) -> Result<HashKey> = HashKey::open;
    let _: fn(&HashKey) -> Result<u32> = HashKey::remaining;
    let _: fn(&HashKey, &[u8]) -> Result<Vec<u8>> = HashKey::authorize;
    let _: Option<Failure> = author.complete(&draft).err();
    let _ = (platform::emulator::provisioning_key, sealed::head::mark, wasm::check);
    let _ =
        (hibe::MAX_DEPTH, keystore::INDEXES, receipt::Receipt::parse, size_of::<hases::Verifier>());
    office.remove(cpu)
}
