//! The checks that a launch makes itself. Those of the stub and the daemon are tested from end to end.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::thread;

use bellerophon_launch::request::{GetReport, Reply, Report, Socket, WIRE};
use bellerophon_launch::{Code, Coded, Error, Host, PackageFile, function, steps};
use developer::{Card, Developer, Document, Program, Published, Recipient, Sizes, Terms};
use failure::Failure;
use format::Version;
use platform::runner::World;
use protocol::{Bytes, CpuId, wire};
use sgx_isa::AttributesFlags;

#[test]
fn a_package_runs_unless_it_lacks_a_stub_or_asks_for_the_provisioning_key() {
    let machine = testbed::Machine::start();
    let (dir, now) = (machine.dir(), machine.now());
    let (host, path) = (Host::open(&dir).unwrap(), dir.join("hello.pkg"));
    let published = Published::load(&host.join(Host::MANUFACTURER)).unwrap();
    let card = Card::load(&host.join(Host::CARD)).unwrap();
    let recipient = Recipient::new(&published, &card, &Terms::until(now.plus(60)), now).unwrap();
    let developer = Developer::load(&dir.join("../developer.pem")).unwrap();
    let one_thread = Sizes::new(1 << 20, 1 << 18, 1).unwrap();
    let program = || Program::with_sizes(images::HELLO, one_thread).unwrap();
    let pack = |program: Program| {
        developer.pack(&program, &recipient, &path).unwrap();
        PackageFile::load(&path).unwrap()
    };

    let package = pack(program().secret("token", "four").unwrap());
    let printed = host.launch(&package).unwrap().output(&["you"], b"").unwrap();
    assert_eq!(printed, b"Hello, you! My secret token has 4 bytes.\n");
    let without_its_secret = host.launch(&pack(program())).unwrap();
    assert!(matches!(without_its_secret.run(&["you"]), Err(Error::ProgramFailed)));

    let (cpu, (_, mut signed)) = (host.cpu().unwrap(), package.program().unwrap());
    let in_clear = image::Program::parse(images::HELLO, one_thread).unwrap().image(Vec::new());
    let stubless = image::SignedImage { image: in_clear.unwrap(), ..signed.clone() };
    assert!(matches!(steps::load(&*cpu, &stubless), Err(Error::NoStub)));
    signed.sigstruct.attributes.flags |= AttributesFlags::PROVISIONKEY;
    assert!(matches!(steps::load(&*cpu, &signed), Err(Error::WantsProvisioningKey)));
}

#[test]
fn a_folder_with_no_settings_and_a_call_past_its_limits_are_refused() {
    assert!(matches!(Host::open(tempfile::tempdir().unwrap().path()), Err(Error::NotAHost(_))));
    assert!(function::check_limits(true).is_ok());
    assert!(matches!(function::check_limits(false), Err(Error::CallTooLarge)));
}

#[test]
fn only_a_daemon_that_hangs_up_is_asked_again_in_version_1() {
    let dir = tempfile::tempdir().unwrap();
    let host = Host { dir: dir.path().into(), config: Default::default() };
    let listener = UnixListener::bind(host.socket_path(Socket::Launch)).unwrap();
    let report = Report::new(CpuId(Bytes([7; 16])), None, Some(Failure::refused("no").into()));
    let daemon = thread::spawn(move || {
        let ask = || {
            let mut caller = listener.accept().unwrap().0;
            (wire::read_frame(&mut caller, 16).unwrap()[0], caller)
        };
        assert_eq!(ask().0, WIRE.0.latest.0);
        let (version, mut caller) = ask();
        wire::send(&mut caller, &Ok::<_, Failure>(report.encode(Version(version)))).unwrap();
        ask().1.write_all(&[0xff; 4]).unwrap();
        listener.set_nonblocking(true).map(|()| listener).unwrap()
    });
    let problem = host.connect().unwrap().ask(GetReport).unwrap().problem.unwrap();
    assert_eq!((problem.code(), problem.to_string()), (Code::Refused, "no".into()));

    let mut client = host.connect().unwrap();
    let asking = thread::spawn(move || client.ask(GetReport));
    let listener = daemon.join().unwrap();
    assert!(matches!(asking.join().unwrap(), Err(Error::NoAnswer(_))));
    assert!(listener.accept().is_err(), "a frame past the limit is no reason to ask again");
}

#[test]
fn the_sdk_s_address_leads_to_the_host_and_not_to_the_network() {
    let host = Host { dir: "absent".into(), config: Default::default() };
    let world = steps::Surroundings::new(host, [None, None, None]);
    world.connect(sdk::link::ADDRESS).unwrap().0.write(&[sdk::link::BAD_INPUT]).unwrap();
    assert!(matches!(world.refusal(), Some(Error::BadInput)));
}
