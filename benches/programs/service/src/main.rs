//! Serves HTTPS at its first argument, with as many workers as its second. With none,
//! it reads a volume's file in order.

mod router;

use std::io::{self, Read};

use bellerophon_sdk::Volume;
use bellerophon_sdk::https::Server;

fn main() -> io::Result<()> {
    if let [_, address, workers] = &Vec::from_iter(std::env::args())[..] {
        let secret = |name| bellerophon_sdk::secret(name).expect("it is packed").expose();
        return Server::new(secret("certificate"), secret("key"))?
            .workers(workers.parse().map_err(io::Error::other)?)
            .serve(address, router::router());
    }
    let volume = Volume::open("/data")?;
    let (mut file, mut block, mut length) = (volume.file("large")?, vec![0; 64 << 10], 0);
    while let count @ 1.. = file.read(&mut block)? {
        length += count;
    }
    println!("{length} {}", block[0]);
    Ok(())
}
