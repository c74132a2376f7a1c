//! The daemon's sockets: who may ask what, and in which version.

use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use failure::{Code, Coded, Kind};
use launch::request::{Introduce, Message, Reply, Socket, WIRE};
use launch::{Client, Config, Host, Problem};
use protocol::enclave::Status;
use protocol::{CpuId, wire};

use crate::support::*;

/// A failure in version 1.
type Uncoded = (Kind, String);

/// Some request with this number, if there is one. The fillers make empty fields, or a CPU's name.
fn request(number: u8) -> Option<Message> {
    [0, 16].into_iter().find_map(|filler| {
        let bytes = [&[WIRE.0.latest.0, number][..], &[filler; 64]].concat();
        WIRE.decode_prefix::<Message>(&bytes).ok().map(|(_, request, _)| request)
    })
}

#[test]
fn the_launch_socket_takes_no_administration_and_answers_in_the_version_asked() {
    let sandbox = Sandbox::up("");
    let path = sandbox.dir.join("machine-1/daemon.sock");
    let mut socket = tpm_device::with_short_path(&path, |it| UnixStream::connect(it)).unwrap();
    let requests = (0..128).filter_map(|number| Some((number, request(number)?)));
    let mut refused = Vec::new();
    for (number, request) in requests.filter(|(_, it)| it.socket() != Socket::Launch) {
        WIRE.send(&mut socket, &request).unwrap();
        let frame = wire::read_frame(&mut socket, wire::MAX_FRAME).unwrap();
        let problem = <Result<Vec<u8>, Problem> as Reply>::decode(&frame).unwrap().unwrap_err();
        assert_eq!((frame[0], problem.code()), (WIRE.0.latest.0, Code::NotPermitted));

        // `wire` writes and reads version 1, and no other.
        wire::send(&mut socket, &request).unwrap();
        let answer: Result<Vec<u8>, Uncoded> = wire::receive(&mut socket).unwrap();
        assert_eq!(answer, Err((Kind::Environment, problem.to_string())));
        refused.push(number);
    }
    assert_eq!(refused, [7, 8, 9, 10]);

    const REPORT: u8 = 6;
    wire::send(&mut socket, &REPORT).unwrap();
    let answer: Result<Vec<u8>, Uncoded> = wire::receive(&mut socket).unwrap();
    let (cpu, keys, problem): (CpuId, Option<Status>, Option<Uncoded>) =
        wire::decode(&answer.unwrap()).unwrap();
    assert_eq!((cpu, keys.is_some(), problem), (sandbox.card("machine-1").cpu, true, None));

    let file = "machine-1/host.toml";
    let unknown_group = |config: &mut Config| config.launch_group = Some("no such group".into());
    sandbox
        .restart("machine-1", || sandbox.edit(file, file, unknown_group))
        .fails(4, "does not exist");
}

#[test]
fn a_client_goes_back_to_version_1_for_a_daemon_that_hangs_up_on_a_later_one() {
    let dir = tempfile::tempdir().unwrap();
    let host = Host { dir: dir.path().into(), config: Config::default() };
    let listener = UnixListener::bind(host.socket_path(Socket::Launch)).unwrap();
    let old_daemon = thread::spawn(move || {
        let accept = || listener.accept().unwrap().0;
        let read = |caller: &mut UnixStream| wire::read_frame(caller, wire::MAX_FRAME).unwrap();
        let mut heard = vec![read(&mut accept())];
        let mut caller = accept();
        for answer in [Ok(wire::encode(&vec![7u8])), Err((Kind::Refused, "no"))] {
            heard.push(read(&mut caller));
            wire::send(&mut caller, &answer).unwrap();
        }
        heard
    });

    let mut client = Client::at(&host, Socket::Launch).unwrap().unwrap();
    assert_eq!(client.ask(Introduce).unwrap(), [7]);
    let error = client.ask(Introduce).unwrap_err();
    assert_eq!((error.code(), error.to_string()), (Code::Refused, "no".to_owned()));
    assert_eq!(old_daemon.join().unwrap(), [[WIRE.0.latest.0, 0], [1, 0], [1, 0]]);
}
