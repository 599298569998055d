//! A word of the free text. It means exactly the things of that name, and only if there are none, those that contain it.

use super::{Entry, Index};

pub struct Word {
    /// In lower case.
    pub text: String,
    pub is_excluded: bool,
    /// For each class, whether the word names its kind, as `svc` does.
    pub names_kind: Vec<bool>,
}

/// For each row of the index's tables, whether it fits a word.
pub(super) struct Fitting {
    classes: Vec<bool>,
    names: Vec<bool>,
    whos: Vec<bool>,
    traits: Vec<bool>,
}

impl Fitting {
    pub fn fits(&self, entry: &Entry) -> bool {
        self.classes[entry.class as usize]
            || self.names[entry.name as usize]
            || self.whos[entry.who as usize]
            || self.traits[entry.traits as usize]
    }
}

impl Word {
    /// What the viewer may not see plays no part in the choice, which would tell of it.
    pub(super) fn fitting(&self, index: &Index, is_visible: impl Fn(&Entry) -> bool) -> Fitting {
        let exact = self.fitting_by(index, |text| text.eq_ignore_ascii_case(&self.text));
        if self.names_kind.contains(&true) || index.entries().rev().any(|entry| exact.fits(entry) && is_visible(entry))
        {
            return exact;
        }
        let length = self.text.len();
        self.fitting_by(index, |text| {
            text.as_bytes().windows(length).any(|part| part.eq_ignore_ascii_case(self.text.as_bytes()))
        })
    }

    fn fitting_by(&self, index: &Index, fits: impl Fn(&str) -> bool) -> Fitting {
        let classes = index.classes.values().enumerate().map(|(number, class)| {
            let own = [Some(&class.subject.last), class.namespace.as_ref(), class.function.as_ref()];
            self.names_kind.get(number) == Some(&true)
                || own.into_iter().flatten().any(|text| fits(text))
                // `delete` also means `deleted`.
                || class.subject.last.strip_suffix('d').is_some_and(&fits)
        });
        let whos = index.whos.iter().map(|who| {
            who.actor.as_ref().is_some_and(|actor| fits(&actor.name)) || who.function.as_deref().is_some_and(&fits)
        });
        let traits = index.traits.iter().map(|traits| {
            // `registry.example.com/team/web:2` also goes by `web:2` and `web`.
            let is_image = |image: &str| {
                let short = image.rsplit('/').next().unwrap_or_default();
                fits(image) || fits(short) || short.split([':', '@']).next().is_some_and(&fits)
            };
            traits.images.split(' ').any(is_image) || traits.about.as_ref().is_some_and(|(_, name)| fits(name))
        });
        Fitting {
            classes: classes.collect(),
            names: index.names.iter().map(|name| fits(name)).collect(),
            whos: whos.collect(),
            traits: traits.collect(),
        }
    }
}
