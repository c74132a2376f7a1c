//! Fails in the way that its first argument names.

use std::hint::black_box;
use std::io::{self, Write};
use std::{env, process, thread};

use bellerophon_sdk::{Input, files};

fn main() -> io::Result<()> {
    match env::args().nth(1).unwrap_or_default().as_str() {
        "panic" => println!("{}", halve(black_box(7))),
        "panic-in-thread" => drop(thread::spawn(|| halve(black_box(9))).join()),
        "exit" => process::exit(42),
        "heap" => println!("{}", black_box(vec![1u8; 8 << 20]).len()),
        "threads" => {
            let parked = || {
                thread::Builder::new().spawn(|| {
                    loop {
                        thread::park()
                    }
                })
            };
            println!("{}", (0..5).map_while(|_| parked().ok()).count());
        }
        "recurse" => println!("{}", descend(0)),
        "stray" => drop(thread::spawn(stray_write).join()),
        "sealed" => {
            let mut input = Input::open(io::stdin())?;
            let mut output = input.reply(io::stdout())?;
            io::copy(&mut input, &mut output)?;
            output.finish()?.write_all(&bellerophon_sdk::receipt("nonce", "result")?)?;
        }
        "given" => {
            let secret = bellerophon_sdk::secret("s").map(|secret| secret.expose().len());
            println!("{secret:?} {:?} {:?}", files::list("/")?, bellerophon_sdk::variable("V"));
        }
        _ => {}
    }
    Ok(())
}

#[inline(never)]
fn halve(number: u32) -> u32 {
    assert!(number.is_multiple_of(2), "{number} is odd"); // ODD
    number / 2
}

fn descend(depth: u64) -> u64 {
    if black_box(false) { depth } else { black_box(descend(depth + 1)) + black_box([depth; 64])[1] }
}

#[inline(never)]
fn stray_write() {
    // SAFETY: the address is not mapped, so this only faults.
    unsafe { std::arch::asm!("mov byte ptr [8], 1") } // STRAY
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_in_an_enclave_with_assertions() {
        assert_eq!(bellerophon_sdk::variable("V"), Some("1"));
        let mut checked = false;
        debug_assert!({
            checked = true;
            checked
        });
        assert!(checked);
    }

    #[test]
    #[should_panic(expected = "3 is odd")]
    fn unwinds() {
        super::halve(3);
    }

    #[test]
    #[ignore = "it fails"]
    fn fails() {
        super::halve(5);
    }
}
