//! Each of the 46 calls, with bad pointers and a host that lies.

#[path = "../../tree/tests/support/mod.rs"]
mod support;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use bellerophon_wasi::{Exit, Function, Host, Output, Process};
use tree::{Packed, Tree};

const BADF: u16 = 8;
const EXIST: u16 = 20;
const FAULT: u16 = 21;
const INVAL: u16 = 28;
const IO: u16 = 29;
const ISDIR: u16 = 31;
const LOOP: u16 = 32;
const NOENT: u16 = 44;
const NOSPC: u16 = 51;
const NOTDIR: u16 = 54;
const PERM: u16 = 63;
const NOTCAPABLE: u16 = 76;

const READ: u64 = 1 << 1;
const SEEK: u64 = 1 << 2;
const TELL: u64 = 1 << 5;
const WRITE: u64 = 1 << 6;
const CREATE: u64 = 1;
const TRUNCATE: u64 = 8;
const ROOT: u64 = 3;
const SECOND: u64 = 1_000_000_000;
/// Where results go. The first 1,024 bytes of memory are for them.
const OUT: u64 = 0;
const MEMORY: u64 = 1 << 20;

/// Gives the answers that are queued, and is honest after them.
#[derive(Default)]
struct Script {
    answers: VecDeque<io::Result<usize>>,
    now: u64,
    calls: usize,
    written: Vec<(Output, Vec<u8>)>,
    slept: Vec<u64>,
    commits: usize,
}

impl Host for Script {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.calls += 1;
        self.answers.pop_front().unwrap_or_else(|| io::Read::read(&mut &b"input"[..], into))
    }

    fn write(&mut self, stream: Output, bytes: &[u8]) -> io::Result<usize> {
        self.written.push((stream, bytes.into()));
        self.answers.pop_front().unwrap_or(Ok(bytes.len()))
    }

    fn now(&mut self) -> u64 {
        self.calls += 1;
        self.now
    }

    fn sleep(&mut self, nanoseconds: u64) {
        self.slept.push(nanoseconds);
    }

    fn commit(&mut self, tree: &mut Tree) {
        self.commits += 1;
        tree.commit(|_| Ok([0; 32]), |_| Ok(())).unwrap();
    }
}

struct Guest {
    process: Process<'static, Script>,
    memory: Vec<u8>,
    free: usize,
}

impl Guest {
    fn new() -> Self {
        Self::with_budget(4096)
    }

    fn with_budget(budget: usize) -> Self {
        let packed = Packed::parse(support::sample().leak()).unwrap();
        let args = vec![b"it".into(), b"".into(), b"x".into()];
        let process = Process::new(Script::default(), args, &packed, budget);
        Self { process, memory: vec![0; MEMORY as usize], free: 1024 }
    }

    fn host(&mut self) -> &mut Script {
        self.process.host()
    }

    fn call(&mut self, name: &str, args: &[u64]) -> u16 {
        let function = Function::named(name).unwrap();
        assert_eq!(function.params().len(), args.len(), "{name}");
        self.process.call(function, &mut self.memory, args).unwrap()
    }

    /// Makes a call that must succeed, and gives the first words at [`OUT`].
    fn ok<const N: usize>(&mut self, name: &str, args: &[u64]) -> [u64; N] {
        self.memory[..1024].fill(0);
        assert_eq!(self.call(name, args), 0, "{name}");
        std::array::from_fn(|index| self.word(8 * index))
    }

    fn word(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.memory[at..at + 8].try_into().unwrap())
    }

    fn put(&mut self, bytes: impl AsRef<[u8]>) -> [u64; 2] {
        let (at, bytes) = (self.free, bytes.as_ref());
        self.free += bytes.len();
        self.memory[at..self.free].copy_from_slice(bytes);
        [at as u64, bytes.len() as u64]
    }

    fn put_words(&mut self, words: &[u64]) -> u64 {
        self.put(words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())[0]
    }

    fn iovecs(&mut self, buffers: &[[u64; 2]]) -> u64 {
        self.put_words(&buffers.iter().map(|[at, length]| at | length << 32).collect::<Vec<_>>())
    }

    /// Makes a call whose arguments are numbers and, for any other word, a path.
    fn path(&mut self, line: &str) -> u16 {
        let (name, words) = line.split_once(' ').unwrap();
        let place = |word: &str| word.parse().map_or_else(|_| self.put(word).into(), |n| vec![n]);
        let args: Vec<u64> = words.split(' ').flat_map(place).collect();
        self.call(name, &args)
    }

    fn open(&mut self, path: &str, how: u64, rights: u64) -> Result<u64, u16> {
        let errno = self.path(&format!("path_open 3 1 {path} {how} {rights} 0 0 {OUT}"));
        self.count(errno)
    }

    fn count(&self, errno: u16) -> Result<u64, u16> {
        if errno == 0 { Ok(self.word(0) & 0xffff_ffff) } else { Err(errno) }
    }

    fn write(&mut self, fd: u64, parts: &[&str]) -> Result<u64, u16> {
        let buffers: Vec<_> = parts.iter().map(|part| self.put(part)).collect();
        let list = self.iovecs(&buffers);
        let errno = self.call("fd_write", &[fd, list, parts.len() as u64, OUT]);
        self.count(errno)
    }

    /// Reads into a buffer of two bytes and a longer one after it.
    fn read(&mut self, fd: u64) -> Result<String, u16> {
        let list = self.iovecs(&[[100, 2], [102, 98]]);
        let errno = self.call("fd_read", &[fd, list, 2, OUT]);
        Ok(String::from_utf8_lossy(&self.memory[100..][..self.count(errno)? as usize]).into())
    }

    fn stat(&mut self, path: &str, follow: u64) -> [u64; 8] {
        let [at, length] = self.put(path);
        self.ok("path_filestat_get", &[ROOT, follow, at, length, OUT])
    }

    fn time(&mut self, clock: u64) -> u64 {
        self.ok::<1>("clock_time_get", &[clock, 0, OUT])[0]
    }

    /// Gives each event's user data, errno and count of bytes.
    fn poll(&mut self, subscriptions: &[[u64; 6]]) -> Vec<[u64; 3]> {
        let list = self.put_words(subscriptions.as_flattened());
        let [count] = self.ok("poll_oneoff", &[list, 8, subscriptions.len() as u64, OUT]);
        let event = |at| [self.word(at), self.word(at + 8) & 0xffff, self.word(at + 16)];
        (8..).step_by(32).take(count as usize).map(event).collect()
    }

    /// The first entry after `cookie`: its own cookie, its type and its name.
    fn entry(&mut self, fd: u64, cookie: u64) -> Option<(u64, u64, String)> {
        let [used, next, _, rest] = self.ok("fd_readdir", &[fd, 8, 40, cookie, OUT]);
        let name = String::from_utf8_lossy(&self.memory[32..][..rest as u32 as usize]);
        (used > 0).then(|| (next, rest >> 32, name.into()))
    }
}

#[test]
fn arguments_variables_mounts_and_random_bytes_are_given() {
    let mut guest = Guest::new();
    assert_eq!(guest.ok("args_sizes_get", &[0, 8]), [3, 6]);
    assert_eq!(guest.ok("args_get", &[0, 100]), [100 | 103 << 32, 104]);
    assert_eq!(&guest.memory[100..106], b"it\0\0x\0");
    assert_eq!(guest.ok("environ_sizes_get", &[0, 8]), [2, 9]);
    assert_eq!(guest.ok("environ_get", &[0, 100]), [100 | 106 << 32]);
    assert_eq!(&guest.memory[100..109], b"K=v=1\0E=\0");
    assert_eq!(guest.ok("fd_prestat_get", &[4, OUT]), [4 << 32]);
    assert_eq!(
        guest.ok("fd_prestat_dir_name", &[4, OUT, 4]),
        [u64::from_le_bytes(*b"/a/x\0\0\0\0")]
    );
    assert_eq!(guest.call("fd_prestat_dir_name", &[4, OUT, 3]), 37);
    assert_eq!([2, 5].map(|fd| guest.call("fd_prestat_get", &[fd, OUT])), [BADF; 2]);
    assert_ne!(guest.ok::<2>("random_get", &[OUT, 16]), guest.ok("random_get", &[OUT, 16]));
}

#[test]
fn what_is_not_offered_gives_its_errno_and_only_exit_ends_the_program() {
    let mut guest = Guest::new();
    for name in ["sock_accept", "sock_recv", "sock_send", "sock_shutdown"] {
        let count = Function::named(name).unwrap().params().len();
        assert_eq!([1, 9].map(|fd| guest.call(name, &vec![fd; count])), [57, BADF]);
    }
    assert_eq!([guest.call("proc_raise", &[9]), guest.call("sched_yield", &[])], [58, 0]);
    let exit = Function::named("proc_exit").unwrap();
    assert_eq!(guest.process.call(exit, &mut [], &[42]), Err(Exit(42)));
    assert!(Function::ALL.iter().all(|it| it.returns_errno() == (*it != exit)));
    assert_eq!(Function::named("sock_open"), None);
}

#[test]
fn a_file_is_read_written_sought_and_sized() {
    let mut guest = Guest::new();
    let fd = guest.open("a/back", 0, READ | WRITE).unwrap();
    assert_eq!(guest.read(fd).unwrap(), "hello");
    assert_eq!(guest.write(fd, &[" wo", "", "rld"]), Ok(6));
    assert_eq!(guest.ok("fd_seek", &[fd, -5i64 as u64, 2, OUT]), [6]);
    for (step, whence) in [(-7i64 as u64, 1), (i64::MAX as u64, 1), (0, 3)] {
        assert_eq!(guest.call("fd_seek", &[fd, step, whence, OUT]), INVAL);
    }
    let list = guest.iovecs(&[[8, 2]]);
    assert_eq!(guest.ok("fd_pread", &[fd, list, 1, 10, OUT]), [1, b'd'.into()]);
    assert_eq!(guest.ok("fd_pread", &[fd, list, 1, u64::MAX, OUT]), [0]);
    assert_eq!(guest.ok("fd_pwrite", &[fd, list, 1, 7, OUT]), [2]);
    assert_eq!(guest.call("fd_pwrite", &[fd, list, 1, u64::MAX, OUT]), INVAL);
    assert_eq!(guest.ok("fd_tell", &[fd, OUT]), [6]);
    let [] = guest.ok("fd_filestat_set_size", &[fd, 10]);
    let [] = guest.ok("fd_allocate", &[fd, 0, 1]);
    let [] = guest.ok("fd_allocate", &[fd, 10, 1]);
    assert_eq!(guest.read(fd).unwrap(), "w\0\0l\0");

    let [] = guest.ok("fd_fdstat_set_flags", &[fd, 1]);
    let [_] = guest.ok("fd_seek", &[fd, 0, 0, OUT]);
    assert_eq!((guest.write(fd, &["!"]), guest.stat("file", 0)[4]), (Ok(1), 12));
    assert_eq!(guest.ok("fd_fdstat_get", &[fd, OUT]), [4 | 1 << 16]);
    assert_eq!([5, 6].map(|advice| guest.call("fd_advise", &[fd, 0, 0, advice])), [0, INVAL]);
    for name in ["fd_sync", "fd_datasync"] {
        assert_eq!([fd, ROOT, 1, 9].map(|fd| guest.call(name, &[fd])), [0, 0, INVAL, BADF]);
    }
}

#[test]
fn opening_heeds_its_flags() {
    let mut guest = Guest::new();
    for (path, how, rights, errno) in [
        ("none", 0, READ, NOENT),
        ("file", CREATE | 4, READ, EXIST),
        ("file", 2, READ, NOTDIR),
        ("a", 0, WRITE, ISDIR),
        ("new", CREATE | 2, READ, INVAL),
        ("loop", 0, READ, LOOP),
        ("up", 0, READ, PERM),
        ("/file", 0, READ, PERM),
        ("../new", CREATE, WRITE, PERM),
    ] {
        assert_eq!(guest.open(path, how, rights), Err(errno), "{path}");
    }
    assert_eq!(guest.path("path_open 3 0 a/back 0 0 0 0 0"), LOOP);
    assert_eq!(guest.path("path_open 1 0 file 0 0 0 0 0"), NOTDIR);
    assert_eq!((guest.open("file", TRUNCATE, WRITE), guest.stat("file", 0)[4]), (Ok(5), 0));
}

#[test]
fn names_are_made_moved_and_removed() {
    let mut guest = Guest::new();
    for line in [
        "path_create_directory 3 new",
        "path_link 3 1 a/back 3 new/hard",
        "path_symlink hard 3 new/soft",
        "path_rename 3 new 3 a/b",
    ] {
        assert_eq!(guest.path(line), 0, "{line}");
    }
    let file = guest.stat("file", 0);
    assert_eq!((guest.stat("a/b/soft", 1), &file[2..5]), (file, &[4, 2, 5][..]));
    assert_eq!(guest.stat("a/b/soft", 0)[2], 7);
    assert_eq!(guest.path("path_readlink 3 a/b/soft 8 3 0"), 0);
    assert_eq!((guest.count(0), &guest.memory[8..11]), (Ok(3), &b"har"[..]));
    for (line, errno) in [
        ("path_readlink 3 file 8 9 0", INVAL),
        ("path_link 3 0 a 3 again", PERM),
        ("path_symlink /file 3 absolute", PERM),
        ("path_unlink_file 3 a/b", ISDIR),
        ("path_remove_directory 3 a/b", 55),
        ("path_unlink_file 3 a/b/soft", 0),
        ("path_unlink_file 3 a/b/hard", 0),
        ("path_remove_directory 3 a/b", 0),
    ] {
        assert_eq!(guest.path(line), errno, "{line}");
    }
    assert_eq!(guest.process.tree().used(), 0);
}

#[test]
fn times_are_kept_and_a_write_asks_the_host_for_none() {
    let mut guest = Guest::new();
    assert_eq!(guest.stat("file", 0)[5..], [support::PACKED_AT; 3]);
    guest.host().now = 9000;
    let fd = guest.open("file", 0, WRITE).unwrap();
    guest.write(fd, &["x"]).unwrap();
    assert_eq!((guest.stat("file", 0)[6], guest.host().calls), (9000, 1));
    let [] = guest.ok("fd_filestat_set_times", &[fd, 1, 2, 0b0101]);
    assert_eq!(guest.ok::<8>("fd_filestat_get", &[fd, OUT])[5..7], [1, 2]);
    assert_eq!(guest.path("path_filestat_set_times 3 1 a/back 0 0 2"), 0);
    assert_eq!(guest.stat("file", 0)[5..7], [9000, 2]);
    assert_eq!(guest.path("path_filestat_set_times 3 1 file 0 0 3"), INVAL);
}

#[test]
fn a_listing_goes_on_past_names_that_are_removed() {
    let mut guest = Guest::new();
    let (fd, mut cookie, mut seen) = (guest.open("a", 2, 0).unwrap(), 0, Vec::new());
    while let Some((next, kind, name)) = guest.entry(fd, cookie) {
        guest.path(&format!("path_remove_directory {fd} {name}"));
        seen.push(format!("{name} {kind}"));
        cookie = next;
    }
    assert_eq!(seen, [". 3", ".. 3", "b 3", "back 7"]);
    assert_eq!(guest.entry(fd, 2).unwrap().2, "back");
    assert_eq!(guest.entry(fd, u64::MAX), None);
    assert_eq!(guest.ok("fd_readdir", &[fd, 8, 30, 0, OUT]), [30]);
}

#[test]
fn a_right_that_is_missing_cannot_be_used_or_regained() {
    let mut guest = Guest::new();
    let [reader, writer] = [READ, WRITE].map(|rights| guest.open("file", 0, rights).unwrap());
    assert_eq!([guest.write(reader, &["x"]).err(), guest.read(writer).err()], [Some(BADF); 2]);
    assert_eq!([guest.write(0, &["x"]).err(), guest.read(1).err()], [Some(BADF); 2]);
    assert_eq!(guest.call("fd_filestat_set_size", &[reader, 0]), NOTCAPABLE);
    assert_eq!(guest.call("fd_fdstat_set_rights", &[reader, WRITE, 0]), NOTCAPABLE);

    let [] = guest.ok("fd_fdstat_set_rights", &[ROOT, 1 << 13, READ]);
    assert_eq!(guest.call("fd_fdstat_set_rights", &[ROOT, 1 << 13, WRITE]), NOTCAPABLE);
    for (how, rights) in [(0, WRITE), (CREATE, READ), (TRUNCATE, READ)] {
        assert_eq!(guest.open("file", how, rights), Err(NOTCAPABLE));
    }
    assert_eq!(guest.path("path_unlink_file 3 file"), NOTCAPABLE);
    for (path, rights) in [("file", [READ, 0]), ("a", [0, READ])] {
        let fd = guest.open(path, 0, READ).unwrap();
        assert_eq!(guest.ok::<3>("fd_fdstat_get", &[fd, OUT])[1..], rights);
    }
}

#[test]
fn a_descriptor_keeps_its_file_until_it_is_closed_or_replaced() {
    let mut guest = Guest::new();
    let fd = guest.open("new", CREATE, WRITE).unwrap();
    assert_eq!(guest.path("path_unlink_file 3 new"), 0);
    assert_eq!([9, fd, 1].map(|to| guest.call("fd_renumber", &[fd, to])), [BADF, 0, 0]);
    assert_eq!(guest.call("fd_close", &[fd]), BADF);
    let large = "x".repeat(3000);
    assert_eq!(
        [guest.write(1, &[&large, &large]), guest.write(1, &[&large])],
        [Ok(3000), Err(NOSPC)]
    );
    assert!(guest.process.ran_out_of_space() && guest.host().written.is_empty());
    assert_eq!((guest.call("fd_close", &[1]), guest.process.tree().used()), (0, 0));

    let opened: Vec<_> = (0..5000).map_while(|_| guest.open("a", 0, 0).ok()).collect();
    assert_eq!((opened[0], opened.last()), (1, Some(&4095)));
    assert_eq!((guest.open("new", CREATE, 0), guest.process.tree().used()), (Err(33), 0));
}

#[test]
fn streams_have_a_status_and_take_few_calls_of_the_host() {
    let mut guest = Guest::new();
    assert_eq!([0, 1, 2].map(|fd| guest.ok::<8>("fd_filestat_get", &[fd, OUT])[2]), [0; 3]);
    assert_eq!(guest.call("fd_seek", &[0, 0, 0, OUT]), 70);
    assert_eq!((guest.read(0).unwrap(), guest.host().calls), ("input".into(), 1));
    let large = "x".repeat(70_000);
    assert_eq!(guest.write(2, &["a", "b", &large, "c"]), Ok(70_003));
    assert_eq!(guest.host().written, ["ab", &large, "c"].map(|it| (Output::Error, it.into())));
    assert!(guest.process.take_work() > 70_003 && guest.process.take_work() == 0);
}

#[test]
fn a_host_s_counts_and_errors_are_checked() {
    let mut guest = Guest::new();
    let broken = || Err(ErrorKind::BrokenPipe.into());
    for (answers, outcome) in [
        (vec![Ok(4)], Err(IO)),
        (vec![Ok(0)], Err(IO)),
        (vec![broken()], Err(64)),
        (vec![Err(ErrorKind::NotFound.into())], Err(IO)),
        (vec![Ok(1), Ok(usize::MAX)], Ok(1)),
        (vec![Ok(2), broken()], Ok(2)),
        (vec![Ok(1), Ok(1)], Ok(3)),
    ] {
        guest.host().answers = answers.into();
        assert_eq!(guest.write(1, &["abc"]), outcome);
    }
    guest.host().answers = [Ok(101), broken(), Ok(3)].into();
    assert_eq!([guest.read(0), guest.read(0)], [Err(IO), Err(64)]);
    let list = guest.iovecs(&[[100, 2]]);
    assert_eq!(guest.call("fd_read", &[0, list, 1, OUT]), IO);
}

#[test]
fn only_the_real_time_goes_back() {
    let mut guest = Guest::new();
    let readings = [50, 60, 10, 15, u64::MAX, 0, u64::MAX].map(|now| {
        guest.host().now = now;
        assert_eq!(guest.time(0), now);
        [1, 2, 3].map(|clock| guest.time(clock))
    });
    assert_eq!(readings[..4], [0, 10, 10, 15].map(|passed| [SECOND + passed, passed, passed]));
    assert_eq!(readings[6], [u64::MAX; 3]);
    assert_eq!(readings[4], readings[5]);
    assert_eq!([3, 4].map(|clock| guest.call("clock_res_get", &[clock, OUT])), [0, INVAL]);
    assert_eq!(guest.call("clock_time_get", &[4, 0, OUT]), INVAL);
}

#[test]
fn a_poll_sleeps_until_its_first_event_and_no_timer_seems_early() {
    let mut guest = Guest::new();
    let timer = |id, clock, time, absolute| [id, 0, clock, time, 0, absolute];
    assert_eq!(guest.time(1), SECOND);
    // This host's clock stands still, as if it woke at once.
    assert_eq!(guest.poll(&[timer(1, 1, 9, 0), timer(2, 0, 5, 0)]), [[2, 0, 0]]);
    assert_eq!([guest.time(1), guest.time(2)], [SECOND + 5, 0]);
    assert_eq!(guest.poll(&[timer(3, 1, SECOND + 7, 1)]), [[3, 0, 0]]);
    assert_eq!(guest.poll(&[timer(4, 1, 1, 1), timer(5, 9, 1, 0)]), [[4, 0, 0], [5, 28, 0]]);

    let file = guest.open("file", 0, READ).unwrap();
    let [read, write] = [1, 2].map(|kind| [kind, kind, file, 0, 0, 0]);
    assert_eq!(guest.poll(&[timer(6, 1, 9, 0), read, write]), [[1, 0, 5], [2, 8, 0]]);
    assert_eq!(guest.host().slept, [5, 2]);
    // An honest sleep counts once.
    assert_eq!(guest.poll(&[timer(7, 1, 10, 0)]).len(), 1);
    guest.host().now = 10;
    assert_eq!(guest.time(1), SECOND + 17);
    assert_eq!(guest.call("poll_oneoff", &[0, 0, 0, OUT]), INVAL);
}

/// In each line a `*` marks a pointer, and `L` is a list of one iovec.
#[test]
fn no_pointer_reaches_past_memory_and_a_call_that_faults_has_no_effect() {
    let lines = "args_get *0 *0, args_sizes_get *0 *0, environ_get *0 *0, environ_sizes_get *0 *0, \
        clock_res_get 0 *0, clock_time_get 0 0 *0, fd_fdstat_get 0 *0, fd_filestat_get 0 *0, \
        fd_pread 5 *L 1 0 *0, fd_pwrite 5 *L 1 0 *0, fd_read 0 *L 1 *0, fd_write 1 *L 1 *0, \
        fd_prestat_get 3 *0, fd_prestat_dir_name 4 *0 9, fd_readdir 3 *0 9 0 *0, \
        fd_seek 5 1 0 *0, fd_tell 5 *0, path_create_directory 3 *P 2, path_unlink_file 3 *P 2, \
        path_remove_directory 3 *P 2, path_filestat_get 3 0 *P 2 *0, path_symlink *P 2 3 *P 2, \
        path_filestat_set_times 3 0 *P 2 0 0 0, path_link 3 0 *P 2 3 *P 2, random_get *0 2, \
        path_open 3 0 *P 1 1 0 0 0 *0, path_readlink 3 *P 2 *0 9 *0, path_rename 3 *P 2 3 *P 2, \
        poll_oneoff *T *0 1 *0";
    let mut guest = Guest::new();
    assert_eq!(guest.open("file", 0, READ | WRITE), Ok(5));
    let (list, timer) = (guest.iovecs(&[[100, 2]]), guest.put_words(&[0, 0, 1, 5, 0, 0]));
    let [path, _] = guest.put("up");
    for line in lines.split(", ") {
        let words: Vec<_> = line.split(' ').collect();
        let good = words[1..].iter().map(|word| match word.trim_start_matches('*') {
            "L" => list,
            "P" => path,
            "T" => timer,
            number => number.parse().unwrap(),
        });
        for index in (0..good.len()).filter(|index| words[index + 1].starts_with('*')) {
            for bad in [MEMORY, u32::MAX.into(), u64::MAX] {
                let mut args: Vec<_> = good.clone().collect();
                args[index] = bad;
                assert_eq!(guest.call(words[0], &args), FAULT, "{line}: {index}");
            }
        }
    }
    let half_bad = guest.iovecs(&[[0, 70_000], [MEMORY - 1, 2]]);
    assert_eq!(guest.call("fd_write", &[1, half_bad, 2, OUT]), FAULT);
    assert!(guest.host().written.is_empty() && guest.host().slept.is_empty());
    assert_eq!((guest.process.tree().used(), guest.read(5).unwrap()), (0, "hello".into()));
}

#[test]
fn one_write_takes_1024_buffers_and_less_than_4_gib() {
    let mut guest = Guest::with_budget(0);
    assert_eq!(guest.write(1, &["x"; 1025]), Ok(1024));
    let fd = guest.open("file", 0, WRITE).unwrap();
    guest.memory.resize(4 << 20, 0);
    let list = guest.iovecs(&[[0, 4 << 20]; 1024]);
    assert_eq!([1023, 1024].map(|n| guest.call("fd_write", &[fd, list, n, OUT])), [NOSPC, INVAL]);
}

#[test]
fn a_state_is_committed_by_a_synced_write_and_before_output_after_a_removal() {
    const SYNC: u64 = 16;
    let packed = Packed::parse(support::stored(&[], &[("/", &[])]).leak()).unwrap();
    let mut tree = Tree::new(&packed, 4096);
    tree.mount_state(b"/state", &Packed::default(), |_| Ok([])).unwrap();
    let process = Process::with_tree(Script::default(), Vec::new(), &packed, tree);
    let (mut guest, state) = (Guest { process, ..Guest::new() }, ROOT + 1);
    for (folder, flags, commits) in [(ROOT, SYNC, 0), (state, 0, 0), (state, SYNC, 2)] {
        let rights = WRITE | SEEK;
        let errno =
            guest.path(&format!("path_open {folder} 1 f {CREATE} {rights} 0 {flags} {OUT}"));
        let (file, list) = (guest.count(errno).unwrap(), guest.iovecs(&[[0, 1]]));
        assert_eq!(guest.write(file, &["x"]), Ok(1));
        assert_eq!(guest.call("fd_pwrite", &[file, list, 1, 0, OUT]), 0);
        assert_eq!(guest.host().commits, commits, "{folder} {flags}");
    }
    assert_eq!((guest.write(1, &["saved"]), guest.host().commits), (Ok(5), 2));
    assert_eq!(guest.path(&format!("path_unlink_file {state} f")), 0);
    assert_eq!((guest.write(1, &["removed"]), guest.host().commits), (Ok(7), 3));
    assert!(!guest.process.ran_out_of_space());
}

#[test]
fn a_write_goes_to_its_position_which_only_the_right_to_seek_moves() {
    let mut guest = Guest::new();
    let file = guest.open("file", 0, READ | WRITE).unwrap();
    assert_eq!(guest.call("fd_fdstat_set_rights", &[file, READ | WRITE | TELL, 0]), 0);
    assert_eq!((guest.write(file, &["J"]), guest.ok("fd_tell", &[file, OUT])), (Ok(1), [1]));
    assert_eq!(guest.call("fd_seek", &[file, 0, 0, OUT]), NOTCAPABLE);
    assert_eq!(guest.read(file).unwrap(), "ello");
}
