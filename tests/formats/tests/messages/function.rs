//! Between a function's caller and the function enclave.

use protocol::enclave;
use protocol::function::{Call, Fault, Invocation, Order, Outcome, WIRE, Witnessed};

use crate::pins::{Pins, variants};

#[test]
fn function_calls_keep_their_bytes() {
    let (export, args) = (Some("add".to_owned()), vec!["40".to_owned(), "2".into()]);
    let call = Call { export: export.clone(), args: args.clone(), stdin: vec![1] };
    let orders = variants!(Order {
        Plain(call.clone()),
        ForNonce(call.clone(), vec![2]),
        Sealed(vec![3]),
    });
    let order = Order::Sealed(vec![3]);
    let invocation = Invocation { authenticator: vec![1], payload: vec![2], order, fuel: 1 << 40 };
    let outcome = |fault| Outcome { stdout: vec![1], stderr: vec![2], fault };
    let witnessed = Witnessed { export, args, stdin_sha256: [0xf1; 32], outcome: outcome(None) };
    Pins::default()
        .message(enclave::WIRE, "Invocation", invocation)
        .messages(enclave::WIRE, orders)
        .message(WIRE, "Call", call)
        .message(WIRE, "Outcome", outcome(Some(Fault::Failed("why".into()))))
        .messages(WIRE, variants!(Fault { BadCall("why".into()), Failed("why".into()) }))
        .message(WIRE, "Witnessed", witnessed)
        .check("function.txt");
}
