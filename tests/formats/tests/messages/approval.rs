//! The answers of a provider's signer.

use protocol::wire::Codec;
use provider::Declined;

use crate::pins::{Pins, variants};

const WIRE: Codec = Codec(format::APPROVAL);

type Answer = Result<Vec<u8>, Declined>;

#[test]
fn the_signer_s_answers_keep_their_bytes() {
    let reasons = variants!(Declined { Unknown, OtherIdentity });
    Pins::default()
        .message(WIRE, "signature", Answer::Ok(vec![1]))
        .messages(WIRE, reasons.map(|(name, reason)| (name, Answer::Err(reason))))
        .check("approval.txt");
}
