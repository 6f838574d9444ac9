//! The status page: one file, which asks REST for all that it shows.

use super::reply::Reply;
use crate::query::{Answer, Kind};

const PAGE: &str = include_str!("page.html");

/// The page sets chain data only as text. Should it ever slip, the policy lets a browser parse no
/// string as markup, run no other script and reach no other host.
pub(super) fn reply() -> Answer<Reply> {
    let mut nonce = [0; 16];
    getrandom::fill(&mut nonce).map_err(|error| Kind::Unavailable.because(error))?;
    let nonce = const_hex::encode(nonce);
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let page = PAGE.replace("NONCE", &nonce).into_bytes();
    Ok(Reply::new("text/html; charset=utf-8", page).with("Content-Security-Policy", policy))
}
