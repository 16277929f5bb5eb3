//! Page sizes and page tokens, the same for every list.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use rewake_api::v1::{Error, ErrorReason};
use rewake_session::SessionKey;
use rewake_store::PageRequest;

const DEFAULT_SIZE: usize = 100;
const MAX_SIZE: usize = 1000;

/// A position in a list. It travels as text.
pub trait Cursor: Sized {
    fn to_text(&self) -> String;
    fn from_text(text: &str) -> Option<Self>;
}

impl Cursor for i64 {
    fn to_text(&self) -> String {
        self.to_string()
    }

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok().filter(|position| *position >= 0)
    }
}

impl Cursor for (i64, i64) {
    fn to_text(&self) -> String {
        format!("{}:{}", self.0, self.1)
    }

    fn from_text(text: &str) -> Option<Self> {
        let (first, second) = text.split_once(':')?;
        i64::from_text(first).zip(i64::from_text(second))
    }
}

impl Cursor for String {
    fn to_text(&self) -> String {
        self.clone()
    }

    fn from_text(text: &str) -> Option<Self> {
        (!text.contains('\0')).then(|| text.into())
    }
}

/// Ids hold no control character, so a line break can part them.
impl Cursor for SessionKey {
    fn to_text(&self) -> String {
        format!("{}\n{}", self.tenant, self.id)
    }

    fn from_text(text: &str) -> Option<Self> {
        let (tenant, id) = text.split_once('\n').filter(|_| !text.contains('\0'))?;
        Some(Self::new(tenant, id))
    }
}

/// The name of a list. Its tokens are good for no other.
#[derive(Clone, Copy)]
pub struct List(pub &'static str);

impl List {
    pub fn request<C: Cursor>(self, size: i32, token: &str) -> Result<PageRequest<C>, Error> {
        let size = match usize::try_from(size) {
            Ok(0) => DEFAULT_SIZE,
            Ok(size) => size.min(MAX_SIZE),
            Err(_) => return Err(ErrorReason::InvalidArgument.because("page_size must not be negative")),
        };
        let invalid =
            || ErrorReason::InvalidArgument.because("page_token is not one that this list gave out");
        let after = (!token.is_empty()).then(|| self.cursor(token).ok_or_else(invalid)).transpose()?;
        Ok(PageRequest { after, size })
    }

    /// Empty if no page follows.
    pub fn token<C: Cursor>(self, next: Option<C>) -> String {
        next.map(|cursor| BASE64.encode(format!("{}:{}", self.0, cursor.to_text()))).unwrap_or_default()
    }

    fn cursor<C: Cursor>(self, token: &str) -> Option<C> {
        let text = String::from_utf8(BASE64.decode(token).ok()?).ok()?;
        C::from_text(text.strip_prefix(self.0)?.strip_prefix(':')?)
    }
}
