//! Prints the events of a JSON watch that arrives on standard input, with no client and no runtime.
//!
//! `kubectl get --raw '/api/v1/pods?watch=1' | cargo run -p kinformer-watch --example decode`

use std::io::{self, BufRead};

use kinformer_watch::{Decoder, Encoding, Frame};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut decoder, mut input) = (Decoder::watch(Encoding::Json), io::stdin().lock());
    loop {
        let mut chunk = input.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(decoder.finish()?);
        }
        while let Some(frame) = decoder.decode(&mut chunk)? {
            match frame {
                Frame::Added(raw) => println!("added {}", raw.key()),
                Frame::Modified(raw) => println!("modified {}", raw.key()),
                Frame::Deleted(raw) => println!("deleted {}", raw.key()),
                Frame::Nameless(error) => eprintln!("{error}"),
                Frame::Error(status) => return Err(status.to_string().into()),
                _ => {}
            }
        }
        input.consume(length);
    }
}
