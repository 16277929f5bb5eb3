//! Finds phrases in what a provider says, whatever its case and punctuation.

/// Lower-case words, each with a space on both sides. A Chinese character is a word, and links are left out.
#[derive(Default)]
pub(crate) struct Words(String);

impl Words {
    pub fn of(text: &str) -> Self {
        let mut words = String::from(" ");
        let mut previous = ' ';
        let unlinked =
            text.split_whitespace().map(|run| run.split_once("://").map_or(run, |(before, _)| before));
        for letter in unlinked.flat_map(|run| run.chars().chain([' '])) {
            let hump = previous.is_ascii_lowercase() && letter.is_ascii_uppercase();
            let goes_on = previous.is_ascii_alphanumeric() && letter.is_ascii_alphanumeric() && !hump;
            if !goes_on && !words.ends_with(' ') {
                words.push(' ');
            }
            if letter.is_alphanumeric() {
                words.push(letter.to_ascii_lowercase());
            }
            previous = letter;
        }
        Self(words)
    }

    /// Where the first of the phrases stands. They are separated by commas, and a `*` at the end of one
    /// stands for any ending.
    pub fn find(&self, phrases: &str) -> Option<usize> {
        let find = |phrase: &str| match phrase.strip_suffix('*') {
            Some(stem) => self.0.find(&format!(" {stem}")),
            None => self.0.find(&format!(" {phrase} ")),
        };
        phrases.split(',').map(str::trim).filter_map(find).min()
    }

    pub fn has(&self, phrases: &str) -> bool {
        self.find(phrases).is_some()
    }

    /// The number that directly follows the word.
    pub fn number_after(&self, word: &str) -> Option<u64> {
        let words = || self.0.split(' ');
        words()
            .zip(words().skip(1))
            .filter(|(before, _)| *before == word)
            .find_map(|(_, next)| next.parse().ok())
    }
}
