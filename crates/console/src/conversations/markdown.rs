//! A model's Markdown. Every element is written here, so raw HTML stays text and nothing is loaded from elsewhere.

use maud::{Markup, html};
use pulldown_cmark::{Alignment, Event, HeadingLevel, LinkType, Options, Parser, Tag};
use url::Url;

const MAX_DEPTH: usize = 24;
const EXTENSIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);

/// What an element's ancestors mean for it.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    depth: usize,
    columns: &'a [Alignment],
    is_in_head: bool,
    is_in_link: bool,
}

/// Text that nests too deeply, or would grow out of proportion, is shown as it was written.
pub fn render(text: &str) -> Markup {
    // A table's short rows are filled up with cells, so a little text can ask for very many.
    let mut events = Parser::new_ext(text, EXTENSIONS).take(3 * text.len() + 16);
    match content(&mut events, Place::default()) {
        Some(content) => html! { div.prose dir="auto" { (content) } },
        None => html! { div.verbatim dir="auto" { (text) } },
    }
}

/// All up to the end of the present element. `None` if a bound was reached.
fn content<'a>(events: &mut impl Iterator<Item = Event<'a>>, place: Place) -> Option<Markup> {
    let mut pieces = Vec::new();
    loop {
        let piece = match events.next() {
            None if place.depth > 0 => return None,
            None | Some(Event::End(_)) => return Some(html! { @for piece in pieces { (piece) } }),
            Some(Event::Start(_)) if place.depth == MAX_DEPTH => return None,
            Some(Event::Start(tag)) => {
                let inside = Place {
                    depth: place.depth + 1,
                    columns: if let Tag::Table(columns) = &tag { columns } else { place.columns },
                    is_in_head: place.is_in_head || tag == Tag::TableHead,
                    is_in_link: place.is_in_link || matches!(tag, Tag::Link { .. } | Tag::Image { .. }),
                };
                element(&tag, place, pieces.len(), content(events, inside)?)
            }
            Some(Event::Code(text)) => html! { code { (*text) } },
            Some(Event::SoftBreak | Event::HardBreak) => html! { br; },
            Some(Event::Rule) => html! { hr; },
            Some(Event::TaskListMarker(is_done)) => html! { @if is_done { "☑ " } @else { "☐ " } },
            Some(
                Event::Text(text)
                | Event::Html(text)
                | Event::InlineHtml(text)
                | Event::InlineMath(text)
                | Event::DisplayMath(text)
                | Event::FootnoteReference(text),
            ) => html! { (*text) },
        };
        pieces.push(piece);
    }
}

fn element(tag: &Tag, place: Place, position: usize, content: Markup) -> Markup {
    let is_right = place.columns.get(position) == Some(&Alignment::Right);
    html! {
        @match tag {
            Tag::Paragraph => { p { (content) } }
            // One level for all, so that no text can pose as a part of the page.
            Tag::Heading { level, .. } => { h3.major[*level <= HeadingLevel::H2] { (content) } }
            Tag::BlockQuote(_) => { blockquote { (content) } }
            Tag::CodeBlock(_) => { pre { code { (content) } } }
            Tag::HtmlBlock => { p.verbatim { (content) } }
            Tag::List(Some(start)) => { ol start=(start) { (content) } }
            Tag::List(None) => { ul { (content) } }
            Tag::Item => { li { (content) } }
            Tag::Table(_) => { div.table tabindex="0" { table { (content) } } }
            Tag::TableHead => { thead { tr { (content) } } }
            Tag::TableRow => { tr { (content) } }
            Tag::TableCell if place.is_in_head && !content.0.is_empty() => { th.number[is_right] { (content) } }
            Tag::TableCell => { td.number[is_right] { (content) } }
            Tag::Emphasis => { em { (content) } }
            Tag::Strong => { strong { (content) } }
            Tag::Strikethrough => { del { (content) } }
            Tag::Link { link_type: LinkType::Email, dest_url, .. } => {
                (link(&format!("mailto:{dest_url}"), place, content))
            }
            Tag::Link { dest_url, .. } => { (link(dest_url, place, content)) }
            Tag::Image { dest_url, .. } => { (link(dest_url, place, html! { "Image: " (content) })) }
            _ => { (content) }
        }
    }
}

fn link(address: &str, place: Place, content: Markup) -> Markup {
    let is_allowed = |url: &Url| !place.is_in_link && matches!(url.scheme(), "http" | "https" | "mailto");
    match Url::parse(address).ok().filter(is_allowed) {
        Some(url) => {
            html! { a href=(url) title=(url) target="_blank" rel="noopener noreferrer" { (content) } }
        }
        None => html! { (content) " " span.muted { "(" (address) ")" } },
    }
}
