//! The emulated CPU refuses what the hardware would.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use image::{Claims, Content, Image, R, RW, RWX, Region, SignedImage};
use platform::emulator::{Debugger, Emulator, Fuses, Stop};
use platform::runner::Exit;
use platform::{Device, Driver, Enclave, Error, Fault, Pages};
use sgx_isa::{AttributesFlags, ErrorCode, Report, SecinfoFlags, Secs};

use crate::support::*;

fn cpu() -> Emulator {
    Emulator::new(Fuses::generate([3; 16]))
}

/// An enclave with two threads that run this machine code.
fn tiny(code: &[u8], claims: Claims) -> SignedImage<'static> {
    let mut regions = vec![Region::filled(0x1000, R | SecinfoFlags::X, code.into())];
    regions
        .extend([0x2000, 0x4000].into_iter().flat_map(|tcs| image::thread_control(tcs, 0x1000, 0)));
    DEVELOPER.sign(Image::new(regions).unwrap(), claims)
}

/// mov rbx, rcx; mov eax, 4; enclu
const LEAVE: &[u8] = b"\x48\x89\xcb\xb8\x04\0\0\0\x0f\x01\xd7";

/// Creates the enclave and adds its pages, as a loader with its own ideas would.
fn assemble(signed: &SignedImage, change: impl FnOnce(&mut Secs)) -> Box<dyn Device> {
    let mut secs = Secs {
        size: signed.image.size(),
        ssaframesize: 1,
        attributes: signed.sigstruct.attributes,
        ..Secs::default()
    };
    change(&mut secs);
    let mut device = cpu().create(secs).unwrap();
    for region in signed.image.regions() {
        let (offset, size, flags, content) =
            (region.offset, region.size(), region.flags, region.measured());
        device
            .add_pages(Pages { offset, size, flags, content, measure: content.is_some() })
            .unwrap();
    }
    device
}

#[test]
fn a_report_describes_its_enclave() {
    let signed = probe(&DEVELOPER, Claims { product: 5, version: 6, ..Claims::default() });
    let report = Report::try_copy_from(&run_plain(&cpu(), &signed, "report", b"").1).unwrap();
    assert_eq!(
        (report.mrenclave, report.mrsigner),
        (signed.image.mrenclave(), DEVELOPER.mrsigner())
    );
    assert_eq!((report.isvprodid, report.isvsvn, report.cpusvn), (5, 6, [3; 16]));
    assert_eq!(report.attributes.flags, AttributesFlags::INIT | AttributesFlags::MODE64BIT);
}

#[test]
fn a_debugger_sees_only_a_debug_enclave() {
    struct Counter(AtomicUsize);
    impl Debugger for Counter {
        fn exception(&self, _: &mut Stop) -> bool {
            self.0.fetch_add(1, Ordering::Relaxed);
            false
        }

        fn left(&self, _: u64) {}
    }
    let stops = [AttributesFlags::empty(), AttributesFlags::DEBUG].map(|flag| {
        let (counter, mut claims) = (Arc::new(Counter(0.into())), Claims::default());
        claims.attributes.flags |= flag;
        let enclave = Enclave::load(&cpu().with_debugger(counter.clone()), &tiny(b"\xcc", claims));
        assert_eq!(enclave.unwrap().exchange(0, &mut []), Err(Fault::Other));
        counter.0.load(Ordering::Relaxed)
    });
    assert_eq!(stops, [0, 1]);
}

#[test]
fn what_faults_on_hardware_faults() {
    let signed = probe(&DEVELOPER, Claims::default());
    for (act, fault) in [
        ("system-call", Fault::IllegalInstruction),
        ("write-code", Fault::Memory),
        ("overflow-stack", Fault::Memory),
        ("misaligned-key-request", Fault::Memory),
        ("key-into-constant", Fault::Memory),
        ("reserved-key-policy", Fault::Memory),
        ("nested-entry", Fault::Memory),
    ] {
        assert_eq!(run_plain(&cpu(), &signed, act, b"").0, Exit::Fault(fault), "{act}");
    }
}

#[test]
fn einit_checks_the_signature_the_pages_and_the_attributes() {
    let signed = tiny(LEAVE, Claims::default());
    let code = |outcome| match outcome {
        Err(Error::Refused(code)) => code,
        other => panic!("{other:?}"),
    };
    let changed = |change: fn(&mut SignedImage)| {
        let mut signed = signed.clone();
        change(&mut signed);
        code(Enclave::load(&cpu(), &signed).map(drop))
    };
    assert!(Enclave::load(&cpu(), &signed).is_ok());
    assert_eq!(changed(|signed| signed.sigstruct.isvsvn = 1), Some(ErrorCode::InvalidSignature));
    assert_eq!(changed(|signed| signed.sigstruct.exponent = 1), Some(ErrorCode::InvalidSigStruct));
    assert_eq!(
        changed(|signed| signed.sigstruct._reserved4[0] = 1),
        Some(ErrorCode::InvalidSigStruct)
    );
    let page_changes: [fn(&mut Region); _] = [
        |page| page.measured_mut().unwrap()[4095] = 1,
        |page| page.flags = RWX,
        |page| page.offset = 0,
        |page| page.content = Content::Unmeasured(4096),
    ];
    for change in page_changes {
        let mut regions = signed.image.clone().into_regions();
        change(&mut regions[0]);
        let changed = SignedImage { image: Image::new(regions).unwrap(), ..signed.clone() };
        assert_eq!(
            code(Enclave::load(&cpu(), &changed).map(drop)),
            Some(ErrorCode::InvalidMeasurement)
        );
    }
    let secs_changes: [fn(&mut Secs); _] = [
        |secs| secs.attributes.flags |= AttributesFlags::DEBUG,
        |secs| secs.attributes.xfrm = 0b11,
        |secs| secs.miscselect = sgx_isa::Miscselect::EXINFO,
    ];
    for change in secs_changes {
        assert_eq!(
            code(assemble(&signed, change).init(&signed.sigstruct, &[])),
            Some(ErrorCode::InvalidAttribute)
        );
    }
}

#[test]
fn the_provisioning_key_needs_the_driver_s_consent() {
    let mut claims = Claims::default();
    claims.attributes.flags |= AttributesFlags::PROVISIONKEY;
    let signed = tiny(LEAVE, claims);
    let mut device = assemble(&signed, |_| ());
    assert!(device.init(&signed.sigstruct, &[]).is_err());
    device.allow_provisioning().unwrap();
    device.init(&signed.sigstruct, &[]).unwrap();
}

#[test]
fn pages_are_added_once_and_before_einit_and_never_gain_permissions() {
    // mov byte ptr [rip], 0
    let signed = tiny(&[b"\xc6\x05\x20\0\0\0\0", LEAVE].concat(), Claims::default());
    let page = |offset| Pages { offset, size: 4096, flags: RW, content: None, measure: false };
    let mut device = assemble(&signed, |_| ());
    assert!(device.add_pages(page(0x1000)).is_err() && device.add_pages(page(0x8000)).is_err());
    assert!(device.restrict(0x1000, 4096, R).is_err());
    device.init(&signed.sigstruct, &[]).unwrap();
    assert!(device.add_pages(page(0x6000)).is_err());
    assert!(device.restrict(0x2000, 4096, R).is_err(), "a TCS");

    let enclave = Enclave::load(&cpu(), &signed).unwrap();
    enclave.restrict(0x1000, 4096, RWX).unwrap();
    assert_eq!(enclave.exchange(0, &mut []), Err(Fault::Memory));
    assert_eq!(enclave.exchange(0, &mut []), Err(Fault::Entry), "the fault used up the SSA frame");
}

#[test]
#[allow(unsafe_code)]
fn a_busy_tcs_cannot_be_entered() {
    use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
    // mov byte ptr [rsi], 1; 1: cmp byte ptr [rdi], 0; je 1b
    let spin = [b"\xc6\x06\x01\x80\x3f\x00\x74\xfb", LEAVE].concat();
    let enclave = Enclave::load(&cpu(), &tiny(&spin, Claims::default())).unwrap();
    let (inside, go, at_once) = (AtomicU8::new(0), AtomicU8::new(0), AtomicU8::new(1));
    // SAFETY: the code touches only these two bytes.
    let enter = |tcs, until: &AtomicU8| unsafe {
        enclave.enter(tcs, [until.as_ptr() as u64, inside.as_ptr() as u64, 0, 0, 0])
    };
    let [same, other, no_tcs] = std::thread::scope(|scope| {
        scope.spawn(|| enter(0x2000, &go).unwrap());
        wait_for("the first thread is inside", || inside.load(SeqCst) == 1);
        let outcomes = [0x2000, 0x4000, 0x1000].map(|tcs| enter(tcs, &at_once).err());
        go.store(1, SeqCst);
        outcomes
    });
    assert_eq!((same, other, no_tcs), (Some(Fault::Entry), None, Some(Fault::Entry)));
    assert!(enter(0x2000, &at_once).is_ok());
}
