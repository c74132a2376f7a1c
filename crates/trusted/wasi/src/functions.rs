//! The 46 functions, with their types.

use crate::errno::Answer;
use crate::{Call, Exit};

/// One of the functions of [`MODULE`](crate::MODULE).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function(Name);

macro_rules! functions {
    ($($name:ident $params:literal $(=> $method:ident)?,)*) => {
        #[expect(non_camel_case_types, reason = "these are WASI's names")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        enum Name { proc_exit, $($name,)* }

        impl Function {
            /// Every function.
            pub const ALL: [Self; 46] = [$(Self(Name::$name),)* Self(Name::proc_exit)];

            /// The name by which it is imported.
            pub fn name(self) -> &'static str {
                match self.0 { Name::proc_exit => "proc_exit", $(Name::$name => stringify!($name),)* }
            }

            /// A letter for each parameter: `i` for i32, and `I` for i64.
            pub fn params(self) -> &'static str {
                match self.0 { Name::proc_exit => "i", $(Name::$name => $params,)* }
            }

            pub(crate) fn serve(self, call: &mut Call, args: &[u64]) -> Result<Answer, Exit> {
                Ok(match self.0 {
                    Name::proc_exit => return Err(Exit(args.first().map_or(0, |&it| it as u32))),
                    $(Name::$name => {
                        let args = numbers::<{ $params.len() }>($params, args);
                        functions!(@call call args $($method)? $name)
                    })*
                })
            }
        }
    };
    (@call $call:ident $args:ident $method:ident $($name:ident)?) => { $call.$method($args) };
}

functions! {
    args_get "ii",
    args_sizes_get "ii",
    environ_get "ii",
    environ_sizes_get "ii",
    clock_res_get "ii",
    clock_time_get "iIi",
    fd_advise "iIIi",
    fd_allocate "iII",
    fd_close "i",
    fd_datasync "i",
    fd_fdstat_get "ii",
    fd_fdstat_set_flags "ii",
    fd_fdstat_set_rights "iII",
    fd_filestat_get "ii",
    fd_filestat_set_size "iI",
    fd_filestat_set_times "iIIi",
    fd_pread "iiiIi",
    fd_prestat_get "ii",
    fd_prestat_dir_name "iii",
    fd_pwrite "iiiIi",
    fd_read "iiii",
    fd_readdir "iiiIi",
    fd_renumber "ii",
    fd_seek "iIii",
    fd_sync "i",
    fd_tell "ii",
    fd_write "iiii",
    path_create_directory "iii",
    path_filestat_get "iiiii",
    path_filestat_set_times "iiiiIIi",
    path_link "iiiiiii",
    path_open "iiiiiIIii",
    path_readlink "iiiiii",
    path_remove_directory "iii",
    path_rename "iiiiii",
    path_symlink "iiiii",
    path_unlink_file "iii",
    poll_oneoff "iiii",
    proc_raise "i",
    sched_yield "",
    random_get "ii",
    sock_accept "iii" => no_socket,
    sock_recv "iiiiii" => no_socket,
    sock_send "iiiii" => no_socket,
    sock_shutdown "ii" => no_socket,
}

impl Function {
    /// The function that is imported as `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|function| function.name() == name)
    }

    /// Whether it has a result, which is an i32. Only `proc_exit` has none.
    pub fn returns_errno(self) -> bool {
        self.0 != Name::proc_exit
    }
}

/// Cuts each i32 to its 32 bits, so that no sum or product of addresses and lengths can wrap.
fn numbers<const N: usize>(params: &str, args: &[u64]) -> [u64; N] {
    let mut numbers = [0; N];
    for ((number, kind), &arg) in numbers.iter_mut().zip(params.bytes()).zip(args) {
        *number = if kind == b'I' { arg } else { arg & 0xffff_ffff };
    }
    numbers
}
