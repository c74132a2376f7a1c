//! All that is asked of `dcap-qvl`.

use dcap_qvl::QuoteCollateralV3;
use dcap_qvl::quote::Quote;
use dcap_qvl::verify::QuoteVerifier;
use protocol::quoting::REPORT_BODY;
use protocol::{Bytes, Timestamp};
use sgx_isa::{AttributesFlags, Report};

use crate::{Appraisal, Collateral, Error, Platform, Ppid};

/// The certification data that holds the PCK certificate and its chain.
const CHAIN: u16 = 5;

pub fn platform(quote: &[u8]) -> Result<Platform, Error> {
    let quote = Quote::parse(quote).map_err(|_| Error::NotAQuote)?;
    if quote.inner_cert_type() != CHAIN {
        return Err(Error::NoCertificate(quote.inner_cert_type()));
    }
    dcap_qvl::intel::quote_fmspc(&quote).map(|fmspc| Platform(Bytes(fmspc))).map_err(forged)
}

pub fn verify(quote: &[u8], collateral: &Collateral, at: Timestamp) -> Result<Appraisal, Error> {
    let file = collateral.file.clone();
    let theirs = QuoteCollateralV3 {
        pck_crl_issuer_chain: file.pck_crl_issuer_chain,
        root_ca_crl: file.root_ca_crl,
        pck_crl: file.pck_crl,
        tcb_info_issuer_chain: file.tcb_info_issuer_chain,
        tcb_info: file.tcb_info,
        tcb_info_signature: file.tcb_info_signature,
        qe_identity_issuer_chain: file.qe_identity_issuer_chain,
        qe_identity: file.qe_identity,
        qe_identity_signature: file.qe_identity_signature,
        // It would stand in for the quote's own.
        pck_certificate_chain: None,
    };
    // Not when it is a guest's: only an enclave's debug bit is checked below.
    let is_enclave = collateral.is_for_enclaves;
    let verifier = QuoteVerifier::new(collateral.root.clone()).allow_debug(is_enclave);
    let mut verified = verifier.verify(quote, &theirs, at.0).map_err(forged)?;
    let enclave = is_enclave.then(|| report(quote).ok_or(Error::NotAQuote)).transpose()?;
    if enclave.as_ref().is_some_and(|it| it.attributes.flags.contains(AttributesFlags::DEBUG)) {
        return Err(Error::Debug);
    }
    verified.advisory_ids.sort();
    Ok(Appraisal {
        status: verified.status,
        advisories: verified.advisory_ids,
        evaluation: collateral.edition.evaluation(),
        ppid: Ppid(Bytes(verified.ppid.try_into().map_err(|_| forged("its PPID is damaged"))?)),
        enclave,
    })
}

fn report(quote: &[u8]) -> Option<Report> {
    let mut bytes = quote.get(REPORT_BODY)?.to_vec();
    bytes.resize(Report::UNPADDED_SIZE, 0);
    Report::try_copy_from(&bytes)
}

fn forged(why: impl std::fmt::Display) -> Error {
    Error::Forged(format!("{why:#}"))
}
