//! Both schemes, and the paper's flaws: each works on the paper's form, and not on ours.

mod flaws;
mod hash_based;
mod rsa;

use bellerophon_surname::Surnaming;

/// What the trait promises of any scheme.
fn names_its_author<K: Surnaming>(author: &K, stranger: &K) {
    for message in [&b""[..], b"an enclave", &[7; 300]] {
        let token = author.authorize(message).unwrap();
        assert!(K::surname(message, &token) == Some(author.id()));
        assert!(K::surname(b"another enclave", &token) != Some(author.id()));
        assert!(K::surname(message, &stranger.authorize(message).unwrap()) != Some(author.id()));
    }
}
