use clap::{Arg, Args, Command, FromArgMatches};
use jiff::Timestamp;

use super::*;

#[test]
fn any_text_gives_a_value_or_an_error() {
    let pieces = [
        "9",
        "99999999999999999999",
        "2026-01-31",
        "-",
        "+",
        ":",
        ".",
        "/",
        "*",
        " ",
        "h",
        "d",
        "T",
        "Z",
        "ago",
        "deploy",
        "é",
        "\0",
        "[",
        "]",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut read = [0, 0];
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..6)).filter_map(|_| random.choice(pieces)).collect();
        read[0] += u32::from(parse_time(&text).is_ok());
        if let Ok(object) = text.parse::<ObjectArgument>() {
            assert!(object.name.is_none_or(|name| !name.is_empty() && text.ends_with(&format!("/{name}"))));
            read[1] += 1;
        }
    }
    assert!(read.iter().all(|count| (100..19_000).contains(count)), "{read:?}");
}

#[test]
fn times_are_read_as_people_write_them() {
    let hours_ago = |text: &str| parse_time(text).map(|time| Timestamp::now().duration_since(time).as_hours());
    assert_eq!(["2h", " 2H ago", "120m", "NOW"].map(hours_ago), [Ok(2), Ok(2), Ok(2), Ok(0)]);
    assert!(["9:05", "23:59:59", "00:00"].map(hours_ago).iter().all(|hours| matches!(hours, Ok(0..=25))));
    assert_eq!(parse_time("2026-01-31 15:00+01:00"), parse_time("2026-01-31t14:00:00z"));
    assert_eq!(parse_time("2026-01-31"), parse_time("2026-01-31 00:00"));
    assert!(["14", "1400", "25:00", "2M", ""].map(parse_time).iter().all(Result::is_err));
}

#[test]
fn a_cloud_is_a_filter_and_a_time_is_not() {
    let has_filters = |words: [&str; 3]| {
        let globals = ["cluster", "context", "kubeconfig"].map(|name| Arg::new(name).long(name));
        let matches = EventFlags::augment_args(Command::new("replay").args(globals)).try_get_matches_from(words);
        EventFlags::from_arg_matches(&matches.unwrap()).unwrap().has_filters()
    };
    assert!(has_filters(["replay", "--cloud", "west"]));
    assert!(!has_filters(["replay", "--since", "1h"]));
}
