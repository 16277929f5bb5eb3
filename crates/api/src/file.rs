//! What a file's MIME type says of it.

use crate::v1::File;

/// Content that a model takes other than as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Media {
    Image,
    Pdf,
}

impl File {
    /// The MIME type in lower case, without parameters.
    pub fn essence(&self) -> String {
        self.mime_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    pub fn media(&self) -> Option<Media> {
        match self.essence().as_str() {
            "application/pdf" => Some(Media::Pdf),
            other => other.starts_with("image/").then_some(Media::Image),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_parameters_do_not_change_what_a_file_is() {
        let media = |mime_type: &str| File { mime_type: mime_type.into(), ..Default::default() }.media();
        assert_eq!(media("IMAGE/PNG"), Some(Media::Image));
        assert_eq!(media("Application/PDF ; version=1.7"), Some(Media::Pdf));
        assert_eq!(media("text/plain; name=image/png"), None);
    }
}
