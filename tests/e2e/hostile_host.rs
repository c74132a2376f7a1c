//! Every message of every exchange, dropped, repeated, reordered, cut, changed and spliced.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use daemon::{Carrier, Service, folder};
use encryptor::Package;
use image::SignedImage;
use launch::request::{Introduce, Unlock};
use launch::steps::{self, Stub};
use platform::runner::{Stream, World};
use protocol::authenticator::Authenticator;
use protocol::enclave::{Call, Host, Request, Status};
use protocol::function::{DEFAULT_FUEL, Invocation, Order};
use protocol::{Major, Refusal, Target, Timestamp, wire};
use zerocopy::{FromBytes, IntoBytes};

use crate::support::*;

/// A machine with a day in each minor epoch, and a package that outlasts every test's rotations.
struct Stage {
    warm: Service,
    rig: Rig,
    sandbox: Sandbox,
    package: Forgery,
    lasting: Vec<u8>,
}

impl Stage {
    fn new() -> Self {
        let sandbox = Sandbox::up("--major 1000d --minor 1d");
        let (package, rig) = (Forgery::new(&sandbox), Rig::take_over(&sandbox, "machine-1"));
        let warm = rig.start("decryption", rig.honest());
        let mut stage = Self { warm, rig, sandbox, package, lasting: Vec::new() };
        stage.lasting = stage.expiring(stage.day(1500));
        stage
    }

    fn day(&self, number: u64) -> Timestamp {
        self.package.header.identity.manufacturer.schedule.origin.plus(number * DAY)
    }

    fn expiring(&mut self, at: Timestamp) -> Vec<u8> {
        self.package.header.expires = at;
        self.package.reseal(&self.sandbox);
        self.package.package()
    }

    fn carrying(&self) -> impl Fn(Call) -> Answer + use<> {
        let honest = self.rig.carrier.share();
        move |call| honest.call(call)
    }

    /// A host can destroy its keys. Whatever it did, an honest one can go on from there.
    fn recover(&self, now: Timestamp) {
        let rotate = || self.rig.rotate(self.rig.honest(), now);
        let has_keys =
            |status: Vec<u8>| !wire::decode::<Status>(&status).unwrap().majors.is_empty();
        if !rotate().is_ok_and(has_keys) {
            let enclave = self.rig.start("provisioning", Tamper::not(self.rig.connected()));
            enclave.ask(&self.rig.provision_request(&self.sandbox)).unwrap().unwrap();
            rotate().unwrap();
        }
        self.rig.unlock(&self.warm, &self.lasting).unwrap();
    }
}

/// Carries TLS too. It does not wait long for a server that waits for what was dropped.
fn with_server(honest: Carrier, server: Arc<Mutex<TcpStream>>) -> impl Fn(Call) -> Answer {
    move |call| {
        let (mut server, mut records) = (server.lock().unwrap(), vec![0; 1 << 16]);
        let carried: io::Result<_> = match call {
            Call::Send(records) => server.write_all(&records).map(|()| 0),
            Call::Receive => server.read(&mut records),
            other => return honest.call(other),
        };
        carried.map(|length| records[..length].into()).map_err(|_| Refusal::Host)
    }
}

#[test]
fn provisioning_gives_this_machine_s_key_or_none() {
    let stage = Stage::new();
    let Stage { rig, sandbox, package, .. } = &stage;
    let connect = || TcpStream::connect(&rig.host.config.servers[0]).unwrap();
    let (server, request) = (Arc::new(Mutex::new(connect())), rig.provision_request(sandbox));
    let provision = |host, patience| {
        let fresh = connect();
        fresh.set_nodelay(true).and(fresh.set_read_timeout(patience)).unwrap();
        *server.lock().unwrap() = fresh;
        rig.start("provisioning", host).ask(&request).unwrap()
    };
    let honest = with_server(rig.carrier.share(), Arc::clone(&server));
    Meddler::after(honest, |host| drop(provision(host, None).unwrap())).attack(
        |host| provision(host, Some(Duration::from_millis(500))),
        |outcome, _| {
            if let Ok(status) = &outcome {
                let Status { identity, majors, .. } = wire::decode(status).unwrap();
                assert_eq!((&identity, &majors[..]), (&package.header.identity, &[Major(0)][..]));
            }
            stage.recover(sandbox.now());
            outcome.is_err()
        },
    );
}

#[test]
fn a_rotation_that_reports_success_has_erased_the_past() {
    let stage = std::cell::RefCell::new(Stage::new());
    let mut today = 1;
    let mut rotate = |host| {
        let stage = &mut *stage.borrow_mut();
        today += 1;
        let (horizon, now) = (stage.day(today - 1), stage.day(today));
        let (doomed, disk) = (stage.expiring(horizon), stage.sandbox.files("machine-1/keystore"));
        stage.rig.unlock(&stage.warm, &doomed).unwrap();
        let outcome = stage.rig.start("provisioning", host).ask(&Request::Rotate { now }).unwrap();
        (outcome, horizon, doomed, disk)
    };
    let honest = stage.borrow().carrying();
    Meddler::after(honest, |host| drop(rotate(host).0.unwrap())).attack(
        rotate,
        |(outcome, horizon, doomed, old_disk), _| {
            let Stage { rig, warm, sandbox, .. } = &*stage.borrow();
            if let Ok(status) = &outcome {
                assert_eq!(wire::decode::<Status>(status).unwrap().horizon, horizon);
                for disk in [old_disk, sandbox.files("machine-1/keystore")] {
                    sandbox.restore("machine-1/keystore", &disk);
                    rig.unlock(warm, &doomed).unwrap_err();
                }
            }
            stage.borrow().recover(horizon.plus(DAY));
            outcome.is_err()
        },
    );
}

#[test]
fn the_decryption_enclave_gives_the_right_key_and_never_an_expired_one() {
    let mut stage = Stage::new();
    let doomed = stage.expiring(stage.day(1));
    let Stage { rig, lasting, .. } = &stage;
    let unlock = |host, package| rig.unlock(&rig.start("decryption", host), package);
    // What is spliced in comes from when both packages opened.
    let meddler = Meddler::after(stage.carrying(), |host| unlock(host, &doomed).unwrap());
    stage.recover(stage.day(2));
    meddler.attack(
        |host| unlock(host, &doomed),
        |outcome, _| {
            assert!(outcome.is_err(), "it has expired");
            true
        },
    );
    meddler.attack(
        |host| unlock(host, lasting),
        // The stub has decrypted its program if this is no error.
        |outcome, _| outcome.is_err(),
    );
}

#[test]
fn an_authenticator_moves_where_it_was_asked_to_or_nowhere() {
    let sandbox = Sandbox::up("--balancers 1");
    sandbox.pack_hello("balancer-1/card.toml", "pool.pkg", "--expires 3d").ok();
    let (rig, bytes) = (Rig::take_over(&sandbox, "balancer-1"), sandbox.read("pool.pkg"));
    let Package { authenticator, header, payload } = Package::parse(&bytes).unwrap();
    let (cpu, mut later, mut moved) = (sandbox.card("machine-1").cpu, header.clone(), header);
    (later.major, moved.identity.target) = (Major(1), Target::Machine(cpu));
    for (enclave, request, expected) in [
        (
            "reencryption",
            Request::Reencrypt { authenticator: authenticator.into(), to: Major(1) },
            later,
        ),
        ("load-balancer", Request::Balance { authenticator: authenticator.into(), to: cpu }, moved),
    ] {
        let (honest, ask) =
            (rig.carrier.share(), |host| rig.start(enclave, host).ask(&request).unwrap());
        let judge = |outcome: Answer, _: &[u8]| {
            let Ok(authenticator) = outcome else { return true };
            assert_eq!(Authenticator::parse(&authenticator).unwrap().header, expected);
            // No machine has the next epoch's key yet.
            if enclave == "load-balancer" {
                let mut head = Vec::new();
                Package::write_head(&mut head, &authenticator).unwrap();
                sandbox.write("moved.pkg", [&head, payload].concat());
                sandbox.greets("moved.pkg", "machine-1");
            }
            false
        };
        // Earlier attacks leave sessions in the TPM, whose removal is no part of the exchange.
        rig.start(enclave, rig.honest()).ask(&request).unwrap().unwrap();
        Meddler::after(move |call| honest.call(call), |host| drop(ask(host).unwrap()))
            .attack(ask, judge);
    }
}

fn through_the_daemon(sandbox: &Sandbox) -> impl Fn(Call) -> Answer + use<> {
    let machine = sandbox.host("machine-1");
    move |call| {
        let answer = match call {
            Call::Introduce => machine.connect().unwrap().ask(Introduce),
            Call::Unlock { authenticator, hello } => {
                machine.connect().unwrap().ask(Unlock { authenticator, hello })
            }
            _ => return Err(Refusal::Host),
        };
        answer.map_err(|_| Refusal::Host)
    }
}

#[test]
fn the_stub_runs_its_program_or_nothing() {
    /// The stub takes a whole mailbox, whatever the host put in it.
    fn padded<T: FromBytes>(bytes: Vec<u8>) -> T {
        T::read_from_prefix(&[bytes, vec![0; 1024]].concat()).unwrap().0
    }
    let sandbox = Sandbox::up("");
    let Forgery { signed, authenticator, key, .. } = &Forgery::new(&sandbox);
    let cpu = sandbox.host("machine-1").cpu().unwrap();
    let launch = |host: Meddler| {
        let (enclave, console) =
            (steps::load(&*cpu, signed).unwrap(), Arc::new(Console::default()));
        let stub = Stub(&enclave);
        let peer = padded(host.call(Call::Introduce).unwrap_or_default());
        let hello = stub.greet(peer, authenticator).unwrap().as_bytes().into();
        let reply = host.call(Call::Unlock { authenticator: authenticator.clone(), hello });
        let ranges = stub.decrypt(&padded(reply.unwrap_or_default()));
        // It goes on whether or not the stub agrees.
        let _ = ranges.and_then(|ranges| stub.restrict(&ranges)).and(stub.open());
        let _ = steps::run(enclave, &[b"hello"], console.clone());
        String::from_utf8(console.printed()).unwrap()
    };
    let greets = |host| assert_eq!(launch(host), Sandbox::GREETING);
    Meddler::after(through_the_daemon(&sandbox), greets).attack(launch, |printed, seen| {
        assert!(["", Sandbox::GREETING].contains(&&printed[..]) && !contains(seen, key.expose()));
        printed.is_empty()
    });
}

#[test]
fn a_sealed_call_gets_its_own_answer_or_none() {
    let sandbox = Sandbox::up("");
    sandbox.pack_example("add", "");
    let seal =
        "seal add.pkg --manufacturer manufacturer.toml --for machine-1/card.toml --export add";
    sandbox.run(&format!("{seal} -o other -- 1 1")).ok();
    sandbox.run(&format!("{seal} -o call -- 40 2")).ok();
    let (machine, package) = (sandbox.host("machine-1"), sandbox.read("add.pkg"));
    let (stored, package) = (
        folder::enclave(&machine, &sandbox.function_enclave()).unwrap(),
        Package::parse(&package).unwrap(),
    );
    let invoke = |host, call| {
        let signed = SignedImage::parse(&stored).unwrap();
        let enclave = Service::start(&*machine.cpu().unwrap(), &signed, 1, Arc::new(host)).unwrap();
        let (authenticator, payload) = (package.authenticator.into(), package.payload.into());
        let order = Order::Sealed(sandbox.read(call));
        enclave.invoke(&Invocation { authenticator, payload, order, fuel: DEFAULT_FUEL }).unwrap()
    };
    Meddler::after(through_the_daemon(&sandbox), |host| drop(invoke(host, "other").unwrap()))
        .attack(
            |host| invoke(host, "call"),
            |result, _| {
                let Ok(result) = result else { return true };
                sandbox.write("result", result);
                assert_eq!(sandbox.run("open add.pkg result --answers call").ok().text(), "42\n");
                false
            },
        );
}

/// A program's world, in which its link to the decryption enclave leads through `host`.
struct Linked(Meddler, Console);

/// The authenticator once it is written, and what the program has yet to read.
struct Link(Meddler, Mutex<(Option<Vec<u8>>, VecDeque<u8>)>);

impl World for Linked {
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        self.1.standard_streams()
    }

    fn connect(&self, _: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        Ok((Arc::new(Link(self.0.clone(), Mutex::default())), Default::default()))
    }
}

impl Stream for Link {
    fn write(&self, message: &[u8]) -> io::Result<usize> {
        let (held, unread) = &mut *self.1.lock().unwrap();
        let call = match held.replace(message[1..].into()) {
            Some(authenticator) => Call::Unlock { authenticator, hello: message.into() },
            None => Call::Introduce,
        };
        *unread = self.0.call(call).unwrap_or_default().into();
        Ok(message.len())
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.lock().unwrap().1.read(buffer)
    }
}

#[test]
fn a_program_reads_its_sealed_input_or_nothing() {
    let sandbox = Sandbox::up("");
    sandbox.pack(&PROBE, "probe.pkg", "--threads 1");
    let seal = "seal probe.pkg --manufacturer manufacturer.toml --for machine-1/card.toml";
    let (machine, bytes) = (sandbox.host("machine-1"), sandbox.read("probe.pkg"));
    let [other, input] =
        [b"1", b"2"].map(|it| finish(&mut bellerophon(&sandbox.dir, seal), it).ok().0.stdout);
    let package = Package::parse(&bytes).unwrap();
    let run = |host, input: &[u8]| {
        let enclave = steps::load(&*machine.cpu().unwrap(), &package.enclave().unwrap()).unwrap();
        Stub(&enclave).unlock(&mut machine.connect().unwrap(), package.authenticator).unwrap();
        let world = Arc::new(Linked(host, Console::with_input(input)));
        let ended = steps::run(enclave, &[b"probe", b"sealed-sum"], world.clone());
        ended.map(|()| world.1.printed())
    };
    Meddler::after(through_the_daemon(&sandbox), |host| drop(run(host, &other).unwrap())).attack(
        |host| run(host, &input),
        |printed, _| printed.inspect(|it| assert_eq!(it, b"1 bytes that sum to 50")).is_err(),
    );
}

#[test]
fn junk_in_unmeasured_pages_changes_nothing() {
    let mut stage = Stage::new();
    let cpu = Arc::clone(&stage.rig.cpu);
    let fills: [fn(&mut [u8]); _] =
        [|page| page.fill(0xff), |page| fastrand::Rng::with_seed(1).fill(page)];
    for fill in fills {
        stage.rig.cpu = Arc::new(Junk(Arc::clone(&cpu), fill));
        let Stage { rig, sandbox, package: Forgery { signed, authenticator, .. }, .. } = &stage;
        let provisioning = rig.start("provisioning", Tamper::not(rig.connected()));
        provisioning.ask(&rig.provision_request(sandbox)).unwrap().unwrap();
        let (decryption, enclave) =
            (rig.start("decryption", rig.honest()), steps::load(&*rig.cpu, signed).unwrap());
        let stub = Stub(&enclave);
        let hello = stub.greet(decryption.peer(), authenticator).unwrap().as_bytes().into();
        let request = Request::Unlock { authenticator: authenticator.clone(), hello };
        let reply = decryption.ask(&request).unwrap().unwrap();
        stub.restrict(&stub.decrypt(FromBytes::ref_from_bytes(&reply).unwrap()).unwrap()).unwrap();
        stub.open().unwrap();
        let console = Arc::new(Console::default());
        steps::run(enclave, &[b"hello"], console.clone()).unwrap();
        assert_eq!(console.printed(), Sandbox::GREETING.as_bytes());
    }
}
