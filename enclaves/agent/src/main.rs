//! The agent: a virtual machine's first program, and the only one in its initrd.
//!
//! It gets κ from the decryption enclave, opens the disk, runs the command and passes on its streams.
//! Whatever fails, the guest powers off.

#![no_std]
#![no_main]

mod command;
mod disk;
mod linux;
mod port;
mod text;

use tdx::Report;
use tdx::agent::{Kind, Plan, Stage, key_check};
use tdx::exchange::{Asker, Hello, Reply};
use unlock::PayloadKey;
use zerocopy::{FromZeros, IntoBytes};

use linux::{Errno, File, Result};
use port::Port;
use text::Text;

/// TDX_CMD_GET_REPORT0.
const GET_REPORT: u32 = 0xc440_5401;

extern "C" fn main() -> ! {
    if let Ok(port) = set_up().and_then(|()| Port::open()) {
        let _ = match launch(&port) {
            Ok(status) => port.send(Kind::Exited, &[status]).and_then(|()| port.wait_for_hang_up()),
            Err((stage, Errno(number))) => port.send(Kind::Failed, &[stage as u8, number]),
        };
    }
    linux::power_off()
}

fn set_up() -> Result<()> {
    linux::mount(c"dev", c"/dev", c"devtmpfs", 0, c"")?;
    // There is no console, so these become the three standard streams.
    for _ in 0..3 {
        core::mem::forget(File::open(c"/dev/null", linux::READ_WRITE)?);
    }
    for number in 0..u8::MAX {
        let name = Text::<16>::of(format_args!("/modules/{number}"))?;
        let Ok(module) = File::open(name.as_c_str()?, 0) else { break };
        // Some do not suit this CPU. One that was needed is missed later.
        let _ = module.load_as_module();
    }
    Ok(())
}

fn launch(port: &Port) -> Result<u8, (Stage, Errno)> {
    let at = |stage| move |errno| (stage, errno);
    let mut plan = Plan::new_zeroed();
    File::open(c"/plan", 0).and_then(|it| it.fill(plan.as_mut_bytes())).map_err(at(Stage::Disk))?;

    let key = get_key(port, &plan)?;
    let mut words = [0; _];
    disk::open(&plan, key, &mut words).map_err(at(Stage::Disk))?;
    command::run(&words, port).map_err(at(Stage::Command))
}

fn get_key(port: &Port, plan: &Plan) -> Result<PayloadKey, (Stage, Errno)> {
    let refused = (Stage::Key, Errno(0));
    let request = port.ask(Kind::Ready, &[format::GUEST_CALLS.latest.0]).map_err(|_| refused)?;
    let ours = Asker::new().map_err(|_| refused)?;
    let hello = Hello::new(&ours, plan.purpose(), &request, |data| match plan.is_emulated {
        0 => report(data),
        _ => port.ask(Kind::Report, &data),
    });
    let hello = hello.map_err(|errno| (Stage::Report, errno))?;
    let reply: Reply = port.ask(Kind::Hello, hello.as_bytes()).map_err(|_| refused)?;
    let key = hello.finish(&ours, &reply).ok().filter(|key| key_check(key) == plan.key_check);
    key.filter(|_| port.send(Kind::Unlocked, &[]).is_ok()).ok_or(refused)
}

fn report(data: [u8; 64]) -> Result<Report> {
    let mut request = [0u8; 64 + size_of::<Report>()];
    request.iter_mut().zip(data).for_each(|(to, from)| *to = from);
    File::open(c"/dev/tdx_guest", linux::READ_WRITE)?.control(GET_REPORT, &mut request)?;
    let (_, report): (&[u8], _) =
        zerocopy::FromBytes::read_from_suffix(&request).map_err(|_| Errno::INVALID)?;
    Ok(report)
}

#[panic_handler]
fn stop(_: &core::panic::PanicInfo) -> ! {
    linux::power_off()
}
