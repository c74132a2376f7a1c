//! Unix sockets in deep folders.

use std::fs::File;
use std::io;
use std::os::{fd::AsRawFd, unix::fs::OpenOptionsExt};
use std::path::Path;

/// The size of `sun_path`, which includes a final zero byte.
const ADDRESS_SIZE: usize = 108;

/// Calls `f` with a path to `socket` that fits in a socket address, however deep its folder is.
/// That path is valid only during the call.
pub fn with_short_path<R>(socket: &Path, f: impl FnOnce(&Path) -> io::Result<R>) -> io::Result<R> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name)) if socket.as_os_str().len() >= ADDRESS_SIZE => {
            // O_PATH needs no permission to list the folder.
            let folder = File::options().read(true).custom_flags(libc::O_PATH).open(folder)?;
            f(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => f(socket),
    }
}
