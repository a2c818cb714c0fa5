//! Numbers of bytes, as people write them.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A number of bytes that parses from `64MiB`, `64M`, `0.5GB` or `4096`.
///
/// `K`, `M`, `G` and `T` are binary alone or with `iB`, and decimal with `B`. It is shown rounded
/// up, so a minimum that is shown is a budget that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let text = text.trim().to_ascii_lowercase();
            let (number, unit) =
                text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            let scale = match unit.as_bytes() {
                [] | b"b" => 1.0,
                [prefix, rest @ ..] => {
                    let power = b"kmgt".iter().position(|known| known == prefix)? as i32 + 1;
                    match rest {
                        b"" | b"i" | b"ib" => 1024f64.powi(power),
                        b"b" => 1000f64.powi(power),
                        _ => return None,
                    }
                }
            };
            let bytes = number.trim_end().parse::<f64>().ok()? * scale;
            (0.0..u64::MAX as f64).contains(&bytes).then(|| Self(bytes.round() as u64))
        };
        parse().ok_or_else(|| Error::bad(format!("'{text}' is not a size such as 64MiB or 0.5GB")))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let Some((shift, unit)) = units.into_iter().find(|(shift, _)| self.0 >> shift > 0) else {
            return out.pad(&format!("{} B", self.0));
        };
        let tenths = (u128::from(self.0) * 10).div_ceil(1 << shift);
        match tenths % 10 {
            0 => out.pad(&format!("{} {unit}", tenths / 10)),
            tenth => out.pad(&format!("{}.{tenth} {unit}", tenths / 10)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_binary_unless_they_say_otherwise() {
        let cases = [
            ("64MiB", 64 << 20),
            ("64M", 64 << 20),
            (" 64 mib ", 64 << 20),
            ("0.5GB", 500_000_000),
            ("1.5Gi", 3 << 29),
            ("4096", 4096),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse::<Size>().unwrap(), Size(bytes), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "MiB", "-1M", "12 apples", "1,5GB", "nan", "1e30", "99999999999T", "5é"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_shown_is_never_less() {
        for bytes in [0, 1023, 1025, (9 << 20) + 1, (1 << 30) - 1, 12_345_678_901] {
            assert!(Size(bytes).to_string().parse::<Size>().unwrap().0 >= bytes);
        }
        assert_eq!(Size((9 << 20) + 1).to_string(), "9.1 MiB");
    }
}
