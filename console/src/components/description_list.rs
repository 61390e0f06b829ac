//! A `<dl>` of terms whose values are text, links or times.

use askama::Template;
use askama::filters::HtmlSafe;

use super::link::Link;
use super::time_label::TimeLabel;

/// The `add_*` methods omit a term that has no values.
#[derive(Template, Default)]
#[template(path = "components/description_list.html")]
pub struct DescriptionList {
    entries: Vec<Entry>,
}

impl HtmlSafe for DescriptionList {}

struct Entry {
    term: &'static str,
    links: Vec<Link>,
    times: Vec<TimeLabel>,
}

impl DescriptionList {
    pub fn add_text(&mut self, term: &'static str, values: impl IntoIterator<Item = impl ToString>) {
        self.add_links(term, values.into_iter().map(|text| Link::new(text, String::new())));
    }

    pub fn add_links(&mut self, term: &'static str, links: impl IntoIterator<Item = Link>) {
        self.add_entry(Entry { term, links: links.into_iter().collect(), times: Vec::new() });
    }

    pub fn add_times(&mut self, term: &'static str, times: impl IntoIterator<Item = TimeLabel>) {
        self.add_entry(Entry { term, links: Vec::new(), times: times.into_iter().collect() });
    }

    fn add_entry(&mut self, entry: Entry) {
        if !entry.links.is_empty() || !entry.times.is_empty() {
            self.entries.push(entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_escaped_and_empty_terms_are_omitted() {
        let mut list = DescriptionList::default();
        list.add_text("Datasource", ["<db>"]);
        list.add_text("Deadline", None::<String>);
        let html = list.render().unwrap();
        assert!(html.contains("<span>&#60;db&#62;</span>") && !html.contains("Deadline"), "{html}");
    }
}
