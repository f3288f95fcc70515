//! PEM, and the two fields of a certificate that rustls does not reveal for every version.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use pem::Pem;
use rustls::pki_types::CertificateDer;
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, Tag};

/// The well-formed blocks in `text`. Like Go, this skips whatever lies between them.
pub(super) fn pem_blocks(text: &str) -> impl Iterator<Item = Pem> {
    const BEGIN: &str = "-----BEGIN ";
    let lines = |rest: &str| rest.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let blocks = text.split(BEGIN).skip(1);
    blocks.filter_map(move |rest| pem::parse(format!("{BEGIN}{}", lines(rest))).ok())
}

/// Fails if there are none.
pub(super) fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let blocks = pem_blocks(text).filter(|block| block.tag() == "CERTIFICATE");
    let all: Vec<_> = blocks.map(|block| block.into_contents().into()).collect();
    if all.is_empty() {
        return Err("there is no complete PEM block of type CERTIFICATE".into());
    }
    Ok(all)
}

/// Part of a certificate of any version. `openssl x509 -req` long made version 1, which API
/// servers accept from clients and rustls cannot parse.
pub(super) struct Summary {
    pub(super) validity: (Timestamp, Timestamp),
    pub(super) public_key_info: Vec<u8>,
}

impl Summary {
    pub(super) fn of(certificate: &[u8]) -> Option<Self> {
        let fields = elements(elements(certificate)?.first()?)?;
        let has_version = yasna::parse_der(fields.first()?, |field| field.read_tagged_der())
            .is_ok_and(|field| field.tag() == Tag::context(0));
        let [_serial, _algorithm, _issuer, validity, _subject, key, ..] =
            fields.get(usize::from(has_version)..)?
        else {
            return None;
        };
        let validity = elements(validity)?;
        Some(Self {
            validity: (time(validity.first()?)?, time(validity.get(1)?)?),
            public_key_info: key.clone(),
        })
    }
}

/// The encoded elements of a SEQUENCE.
fn elements(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    fn raw(element: BERReader<'_, '_>) -> ASN1Result<Vec<u8>> {
        element.read_der()
    }
    yasna::parse_der(der, |sequence| sequence.collect_sequence_of(raw)).ok()
}

fn time(der: &[u8]) -> Option<Timestamp> {
    let time = yasna::parse_der(der, |time| time.read_tagged_der()).ok()?;
    let digits = str::from_utf8(time.value()).ok()?;
    let century = match time.tag() {
        TAG_UTCTIME if digits < "50" => "20",
        TAG_UTCTIME => "19",
        _ => "",
    };
    let civil = DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{digits}")).ok()?;
    // "No expiry" is written as the last second of 9999, which is just out of range.
    Some(TimeZone::UTC.to_timestamp(civil).unwrap_or(Timestamp::MAX))
}
