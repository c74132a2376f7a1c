//! The start of a package.

use bellerophon_sealed::head::{MAX_AUTHENTICATOR, read, write};

#[test]
fn an_authenticator_has_up_to_4_kib() {
    let reads = |length| {
        let mut head = Vec::new();
        write(&mut head, &vec![0; length]).and_then(|()| read(&mut &head[..])).is_ok()
    };
    assert_eq!([MAX_AUTHENTICATOR, MAX_AUTHENTICATOR + 1].map(reads), [true, false]);
}
