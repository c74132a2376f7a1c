//! Does from inside an enclave whatever its first argument names.

mod ml_kem_vectors;

use std::arch::asm;
use std::hint::black_box;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::{env, thread};

use bellerophon_sdk::{Input, Output, Request, State, Volume, link};
use bellerophon_sealed::Envelope;
use bellerophon_unlock::attestation::{Asker, Caller};
use bellerophon_unlock::message::{Hello, Introduction, Peer, Reply, request_digest};
use bellerophon_unlock::{PayloadKey, Purpose};
use sgx_isa::{Enclu, Keyname, Keypolicy, Keyrequest, Report};
use zerocopy::{FromBytes, IntoBytes};

static CONSTANT: [u8; 4] = *b"read";

fn main() -> io::Result<()> {
    let args: Vec<String> = env::args().collect();
    let mut out = io::stdout();
    match args[1].as_str() {
        "secret" => {
            out.write_all(bellerophon_sdk::secret(&args[2]).map_or(b"none", |s| s.expose()))?
        }
        "file" => out.write_all(bellerophon_sdk::files::read(&args[2])?)?,
        "list" => write!(out, "{}", bellerophon_sdk::files::list(&args[2])?.join(" "))?,
        "variable" => write!(out, "{}", bellerophon_sdk::variable(&args[2]).unwrap())?,
        "exit" => bellerophon_sdk::exit(args[2].parse().unwrap()),
        "report" => out.write_all(Report::for_self().as_ref())?,
        "seal-key" => {
            let Report { cpusvn, isvsvn, .. } = Report::for_self();
            let (keyname, keypolicy) = (Keyname::Seal as u16, Keypolicy::MRSIGNER);
            let request = Keyrequest { keyname, keypolicy, cpusvn, isvsvn, ..Default::default() };
            out.write_all(&request.egetkey().unwrap())?;
        }
        "get-key" => {
            let request = Keyrequest::try_copy_from(&<[u8; 512]>::read_from_io(io::stdin())?);
            out.write_all(&request.unwrap().egetkey().unwrap())?;
        }
        job if job.starts_with("ml-kem-") => out.write_all(&ml_kem_vectors::answer(job)?)?,
        // Answers a stub as the decryption enclave would, with the key that it is given.
        "impersonate" => {
            let mut input = Vec::new();
            io::stdin().read_to_end(&mut input)?;
            let ((key, request), hello) = <[[u8; 32]; 2]>::read_from_prefix(&input)
                .map(|([k, r], rest)| ((k, r), rest))
                .unwrap();
            let caller = Caller::verify(Hello::ref_from_bytes(hello).unwrap(), &request).unwrap();
            out.write_all(caller.answer(&PayloadKey::new(key)).unwrap().as_bytes())?;
        }
        "receipt" => out.write_all(&bellerophon_sdk::receipt(&args[2], &args[3])?)?,
        // Makes a hello for the introduction and the purpose that it is given.
        "greet" => {
            let introduction = Introduction::read_from_io(io::stdin())?;
            let purpose = Purpose(FromBytes::read_from_io(io::stdin())?);
            out.write_all(Asker::new(&introduction, purpose).unwrap().1.as_bytes())?;
        }
        // Asks for an input's key as the first release's SDK does.
        "ask-in-version-1" => {
            let envelope = Envelope::read(&mut io::stdin())?;
            let mut host = TcpStream::connect(link::ADDRESS)?;
            host.write_all(&[&[link::UNLOCK], &envelope.authenticator[..]].concat())?;
            let (peer, request) =
                (Peer::read_from_io(&host)?, request_digest(&envelope.authenticator));
            let purpose = envelope.purpose(&Report::for_self().mrenclave);
            host.write_all(
                Asker::new(&Introduction { peer, request }, purpose).unwrap().1.as_bytes(),
            )?;
            Reply::read_from_io(&host)?;
            write!(out, "answered")?;
        }
        "sealed-echo" => {
            let mut input = Input::open(io::stdin())?;
            let mut output = input.reply(&mut out)?;
            io::copy(&mut input, &mut output)?;
            output.finish()?;
        }
        "request-echo" => {
            let mut request = Request::open(io::stdin())?;
            let mut output = request.reply(&mut out)?;
            io::copy(&mut request, &mut output)?;
            output.finish()?;
        }
        "volume-file" => out.write_all(&Volume::open("/volume")?.read(&args[2])?)?,
        "volume-facts" => {
            let volume = Volume::open("/volume")?;
            let mut file = volume.file(&args[2])?;
            file.seek(SeekFrom::End(-6))?;
            let (names, end) = (volume.list("")?.join(" "), io::read_to_string(file)?);
            write!(out, "{} {}: {names}: {end}", volume.name(), volume.serial())?;
        }
        // Counts its runs in several blocks of several files, which must always agree.
        "count" => {
            let mut state = State::open("/state")?;
            assert!(State::open("/state").is_err());
            let before = state.read("count")?.map_or(0, |it| it[0]);
            for (name, length) in [("count", 1), ("deep/er/large", 150_000), ("other", 10)] {
                assert_eq!(state.read(name)?, (before > 0).then_some(&vec![before; length][..]));
                state.write(name, vec![before + 1; length])?;
            }
            assert_eq!(state.list(".")?, ["count", "deep", "other"]);
            state.commit()?;
            state.remove("other")?;
            write!(out, "{}", before + 1)?;
        }
        "sealed-or-panic" => {
            if Input::open(io::stdin()).is_err() {
                println!("skipped");
            }
            panic!("for a reason of its own");
        }
        "sealed-for" => {
            let mut output = Output::for_nonce(&args[2], &mut out)?;
            output.write_all(b"fresh")?;
            output.finish()?;
        }
        "sealed-sum" => {
            let (mut input, mut block) = (Input::open(io::stdin())?, vec![0; 1 << 16]);
            let (mut length, mut sum) = (0, 0);
            while let read @ 1.. = input.read(&mut block)? {
                length += read;
                sum += block[..read].iter().map(|&byte| u64::from(byte)).sum::<u64>();
            }
            write!(out, "{length} bytes that sum to {sum}")?;
        }
        "tcp" => {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            let address = listener.local_addr()?;
            thread::spawn(move || TcpStream::connect(address)?.write_all(b"over TCP"));
            io::copy(&mut listener.accept()?.0, &mut out)?;
        }
        "write-code" => rewrite(main as *mut u8),
        "write-constant" => rewrite(CONSTANT.as_ptr().cast_mut()),
        "overflow-stack" => drop(black_box(descend(0))),
        // SAFETY: getpid changes only the registers that are named.
        "system-call" => unsafe {
            asm!("syscall", inout("eax") 39 => _, out("rcx") _, out("r11") _)
        },
        "misaligned-key-request" => {
            let (requests, mut key) = ([Keyrequest::default(), Keyrequest::default()], 0u128);
            enclu(Enclu::EGetkey, requests.as_ptr().addr() + 256, (&raw mut key).addr());
        }
        "key-into-constant" => {
            static READ_ONLY: u128 = 0;
            let request = Keyrequest { keyname: Keyname::Report as u16, ..Default::default() };
            enclu(Enclu::EGetkey, (&raw const request).addr(), (&raw const READ_ONLY).addr());
        }
        "reserved-key-policy" => {
            let (request, mut key) = (Keyrequest { _reserved1: 1, ..Default::default() }, 0u128);
            enclu(Enclu::EGetkey, (&raw const request).addr(), (&raw mut key).addr());
        }
        "nested-entry" => enclu(Enclu::EEnter, 0, 0),
        other => panic!("unknown probe {other}"),
    }
    out.flush()
}

/// Writes back the byte that is there.
fn rewrite(place: *mut u8) {
    // SAFETY: this changes nothing, or faults.
    unsafe { asm!("mov {byte}, [{0}]", "mov [{0}], {byte}", in(reg) place, byte = out(reg_byte) _) }
}

fn descend(depth: u64) -> Box<u64> {
    if black_box(false) {
        depth.into()
    } else {
        (*descend(depth + 1) + black_box([depth; 64])[1]).into()
    }
}

fn enclu(leaf: Enclu, rbx: usize, rcx: usize) {
    // SAFETY: each caller gives operands that make the instruction fault.
    unsafe {
        asm!("xchg rbx, rsi", "enclu", "xchg rbx, rsi", inout("eax") leaf as u32 => _, in("rsi") rbx, in("rcx") rcx)
    }
}
