//! The packer's heights on problems in MiniMalloc's format, with the effort that a plan gets.
//!
//! `cargo bench -p tightfit-planner --bench pack -- FILE.csv...`
//!
//! A file has the columns `id,lower,upper,size`; a buffer is alive from `lower` until just before
//! `upper`. Cargo runs this in the crate's folder, so give absolute paths.

use std::ops::RangeInclusive;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use tightfit_planner::pack_lifetimes;

const HEADER: &str = "id,lower,upper,size";
/// More bytes in all than this are refused, so that no sum overflows.
const MOST_BYTES: u64 = 1 << 56;

type Lifetime = (RangeInclusive<usize>, u64);

fn main() -> ExitCode {
    let mut files = std::env::args_os().skip(1).filter(|argument| argument != "--bench").peekable();
    if files.peek().is_none() {
        println!("Nothing to pack: name CSV files with the columns {HEADER} after `--`.");
        return ExitCode::SUCCESS;
    }
    println!("| File | Buffers | Lower bound | Height | Over | Time |\n|---|--:|--:|--:|--:|--:|");
    let mut status = ExitCode::SUCCESS;
    for file in files {
        let path = Path::new(&file);
        match read(path) {
            Ok(buffers) => measure(path, &buffers),
            Err(cause) => {
                eprintln!("error: {}: {cause}", path.display());
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

fn measure(path: &Path, buffers: &[Lifetime]) {
    let start = Instant::now();
    let offsets = pack_lifetimes(buffers);
    let milliseconds = start.elapsed().as_secs_f64() * 1e3;

    let (mut bound, mut height) = (0, 0);
    for (times, _) in buffers {
        let mut alive: Vec<_> = (buffers.iter().zip(&offsets))
            .filter(|((other, bytes), _)| other.contains(times.start()) && *bytes > 0)
            .map(|((_, bytes), &offset)| (offset, offset + bytes))
            .collect();
        alive.sort_unstable();
        assert!(alive.windows(2).all(|pair| pair[0].1 <= pair[1].0), "buffers overlap");
        bound = alive.iter().map(|(start, end)| end - start).sum::<u64>().max(bound);
        height = alive.last().map_or(0, |&(_, end)| end).max(height);
    }
    let (name, count) = (path.file_name().unwrap_or_default().display(), buffers.len());
    let over = 100.0 * (height - bound) as f64 / bound.max(1) as f64;
    println!("| {name} | {count} | {bound} | {height} | {over:.1}% | {milliseconds:.1} ms |");
}

fn read(path: &Path) -> Result<Vec<Lifetime>, String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("{error}; give the absolute path of a CSV file"))?;
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    if lines.next().is_none_or(|(header, _)| header.trim() != HEADER) {
        return Err(format!("the first line must be `{HEADER}`"));
    }
    let buffers = lines
        .map(|(line, number)| parse(line).map_err(|cause| format!("line {number}: {cause}")))
        .collect::<Result<Vec<_>, _>>()?;
    if buffers.iter().fold(0, |sum: u64, (_, bytes)| sum.saturating_add(*bytes)) > MOST_BYTES {
        return Err(format!("the sizes add up to more than {MOST_BYTES}; use a larger unit"));
    }
    Ok(buffers)
}

fn parse(line: &str) -> Result<Lifetime, String> {
    let [_, lower, upper, size] = line.split(',').map(str::trim).collect::<Vec<_>>()[..] else {
        return Err(format!("expected the four fields `{HEADER}`"));
    };
    let number = |name: &str, field: &str| {
        field.parse::<usize>().map_err(|_| format!("{name} is {field:?}, not a whole number"))
    };
    let (lower, upper) = (number("lower", lower)?, number("upper", upper)?);
    if upper <= lower {
        return Err(format!("upper is {upper}, but must be above lower, which is {lower}"));
    }
    Ok((lower..=upper - 1, number("size", size)? as u64))
}
