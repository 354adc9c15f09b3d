//! Turns JSON into the text that it carries, as a stream: a notebook's outputs, or the messages of
//! a log with one object on each line.

use std::io::{self, BufRead, BufReader, Read};

/// Keys whose strings are not output. A notebook's code would read as if its errors had happened.
const SKIPPED: [&[u8]; 8] =
    [b"source", b"ename", b"evalue", b"image/png", b"image/jpeg", b"text/html", b"stream", b"time"];
const LONGEST_KEY: usize = 64;

/// Whether a file that starts like this is a notebook or a container's JSON log.
pub fn is_json(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let Some(object) = text.trim_start_matches('\u{feff}').trim_start().strip_prefix('{') else {
        return false;
    };
    let keys = ["\"cells\"", "\"nbformat\"", "\"metadata\"", "\"log\"", "\"output_type\""];
    keys.iter().any(|key| object.trim_start().starts_with(key))
}

/// Gives each string value of a JSON text on lines of its own. Damaged JSON is no error.
pub struct Strings<R> {
    json: BufReader<R>,
    lexer: Lexer,
    given: usize,
}

impl<R: Read> Strings<R> {
    pub fn new(json: R) -> Self {
        Self { json: BufReader::with_capacity(1 << 16, json), lexer: Lexer::default(), given: 0 }
    }
}

impl<R: Read> Read for Strings<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.lexer.text.len() {
            self.lexer.text.clear();
            self.given = 0;
            let chunk = self.json.fill_buf()?;
            if chunk.is_empty() {
                return Ok(0);
            }
            chunk.iter().for_each(|&byte| self.lexer.take(byte));
            let length = chunk.len();
            self.json.consume(length);
        }
        let length = (&self.lexer.text[self.given..]).read(buffer)?;
        self.given += length;
        Ok(length)
    }
}

#[derive(Default)]
struct Lexer {
    text: Vec<u8>,
    state: State,
    /// One bit for each open bracket, innermost lowest, set for an array.
    arrays: u64,
    after_colon: bool,
    key: Vec<u8>,
    in_key: bool,
    skipping: bool,
    line_open: bool,
}

#[derive(Default, Clone, Copy)]
enum State {
    #[default]
    Outside,
    Inside,
    Escape,
    Unicode {
        value: u32,
        digits: u8,
    },
}

impl Lexer {
    fn take(&mut self, byte: u8) {
        match (self.state, byte) {
            (State::Outside, _) => self.take_outside(byte),
            (State::Inside, b'\\') => self.state = State::Escape,
            (State::Inside, b'"' | b'\n') => self.end_string(),
            (State::Inside, _) => self.put(byte),
            (State::Escape, b'u') => self.state = State::Unicode { value: 0, digits: 0 },
            (State::Escape, _) => {
                self.state = State::Inside;
                self.put(match byte {
                    b'n' | b'r' => b'\n',
                    b't' | b'b' | b'f' => b' ',
                    other => other,
                });
            }
            (State::Unicode { value, digits }, _) => {
                let value = value * 16 + char::from(byte).to_digit(16).unwrap_or(0);
                self.state = State::Unicode { value, digits: digits + 1 };
                if digits == 3 {
                    self.state = State::Inside;
                    let character = char::from_u32(value).unwrap_or(char::REPLACEMENT_CHARACTER);
                    character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| self.put(byte));
                }
            }
        }
    }

    fn take_outside(&mut self, byte: u8) {
        match byte {
            b'{' | b'[' => {
                self.arrays = self.arrays << 1 | u64::from(byte == b'[');
                self.after_colon = false;
            }
            b'}' | b']' => self.arrays >>= 1,
            b':' | b',' => self.after_colon = byte == b':',
            b'"' => {
                self.state = State::Inside;
                self.in_key = self.arrays & 1 == 0 && !self.after_colon;
                if self.in_key {
                    self.key.clear();
                }
                self.skipping = SKIPPED.contains(&self.key.as_slice());
            }
            _ => {}
        }
    }

    fn put(&mut self, byte: u8) {
        if self.in_key {
            if self.key.len() < LONGEST_KEY {
                self.key.push(byte);
            }
        } else if !self.skipping {
            self.text.push(byte);
            self.line_open = byte != b'\n';
        }
    }

    fn end_string(&mut self) {
        self.state = State::Outside;
        if std::mem::take(&mut self.line_open) {
            self.text.push(b'\n');
        }
    }
}
