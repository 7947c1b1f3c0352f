//! Transcription and translation requests, which upload audio files.

use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::script::{END, HEAD, Server, Step, event, send, whole};
use crate::support::{Client, Mock, Ran, run};

const AUDIO: &str = "--backend openai-audio --random-audio-len-sec 0.1 --num-prompts 1";

fn write_wav(path: &Path, millis: u32, channels: u16) {
    let sample_format = hound::SampleFormat::Int;
    let format = hound::WavSpec { channels, sample_rate: 1000, bits_per_sample: 24, sample_format };
    let mut wav = hound::WavWriter::create(path, format).unwrap();
    (0..millis * u32::from(channels)).for_each(|_| wav.write_sample(0).unwrap());
}

/// A folder with clips of 0.5, 2 and 65 seconds, and a `rows.jsonl` that lists the first two.
fn corpus() -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("more")).unwrap();
    for (name, millis, channels) in
        [("a.wav", 500, 1), ("b.WAV", 2000, 2), ("more/c.wav", 65_000, 1)]
    {
        write_wav(&folder.path().join(name), millis, channels);
    }
    let rows = r#"{"prompt": "Transcribe.", "audio": "b.WAV", "output_tokens": 3}
        {"audio": {"path": "a.wav"}, "output_tokens": 5}"#;
    std::fs::write(folder.path().join("rows.jsonl"), rows).unwrap();
    std::fs::write(folder.path().join("._a.wav"), "a resource fork").unwrap();
    folder
}

fn transcribe(mock: &Mock, path: &Path, flags: &str) -> Ran {
    let usual = "--dataset-name custom_audio --num-prompts 0 --disable-shuffle --max-concurrency 1";
    run(&mock.url, &format!("{usual} --dataset-path {} {flags}", path.display()))
}

fn column(ran: &Ran, name: &str) -> Vec<u64> {
    ran.records().iter().map(|record| record[name].as_u64().unwrap()).collect()
}

#[test]
fn a_folder_of_clips_gives_rtfx_and_a_report_of_the_records_agrees() {
    let (mock, corpus) = (Mock::instant(""), corpus());
    let ran = transcribe(&mock, corpus.path(), "--num-warmups 1 --ready-check-timeout-sec 30");
    ran.assert_counts(3, 0).assert_says("RTFx (Inverse Real-Time Factor):");
    assert_eq!(column(&ran, "input_audio_ns"), [500, 2000, 65_000].map(|ms| ms * 1_000_000));
    // The mock transcribes the 65-second clip in three pieces, and the events of all three count.
    assert_eq!(column(&ran, "token_events"), [16; 3]);
    assert!((ran.number("rtfx") * ran.number("duration") - 67.5).abs() < 1e-6);
    let again = ran.then("report records.jsonl --save-result --result-filename again.json");
    again.assert_status(0);
    assert_eq!(ran.json("again.json")["rtfx"], ran.result["rtfx"]);
}

#[test]
fn rows_and_single_files_are_read_and_filtered_by_length() {
    let (mock, corpus) = (Mock::instant(""), corpus());
    let sent = |name: &str, flags: &str| {
        let ran = transcribe(&mock, &corpus.path().join(name), flags);
        [column(&ran, "input_tokens"), column(&ran, "asked_output_tokens")]
    };
    assert_eq!(sent("rows.jsonl", "--custom-output-len -1"), [[2, 1], [3, 5]]);
    assert_eq!(sent("rows.jsonl", "--asr-max-audio-len-sec 1"), [[1], [256]]);
    assert_eq!(sent(".", "--asr-min-audio-len-sec 2 --asr-max-audio-len-sec 30"), [[2], [0]]);
    assert_eq!(sent("b.WAV", "--endpoint /v1/audio/translations --output-len 2"), [[2], [2]]);
}

#[test]
fn a_file_that_cannot_be_sent_is_named_with_its_row() {
    let (mock, corpus) = (Mock::instant(""), corpus());
    let [file, rows] = ["a.wav", "rows.jsonl"].map(|name| corpus.path().join(name));
    let good = std::fs::read(&file).unwrap();
    for (bytes, words) in [(&good[..200], "ends before"), (b"fLaC....", "not a WAV file")] {
        std::fs::write(&file, bytes).unwrap();
        let ran = transcribe(&mock, &rows, "");
        ran.assert_status(1).assert_says("rows.jsonl, line 2: cannot use").assert_says(words);
    }
    transcribe(&mock, &rows, "--asr-min-audio-len-sec 3 --backend openai-chat")
        .assert_says("Use --backend openai-audio");
}

#[test]
fn only_successes_count_for_rtfx() {
    for (fault, kind) in [("error-event", "server_error"), ("truncate", "truncated")] {
        let ran = run(&Mock::instant(&format!("--fault {fault}")).url, AUDIO);
        assert_eq!((ran.outcomes(), ran.number("rtfx")), (vec![kind.to_owned()], 0.0));
    }
}

#[test]
fn each_form_of_reply_gives_the_whole_transcript() {
    let piece = |text: &str| {
        event(&format!(
            r#"{{"choices":[{{"delta":{{"content":"{text}"}},"finish_reason":"stop"}}]}}"#
        ))
    };
    let typed =
        |text: &str| event(&format!(r#"{{"type":"transcript.text.delta","delta":"{text}"}}"#));
    let done = r#"{"type":"transcript.text.done","text":"a b","usage":{"output_tokens":2}}"#;
    let reply = |steps: Vec<Step>| run(&Server::start(move |_| steps.clone()).url, AUDIO);
    for steps in [
        vec![send(HEAD), piece("a"), piece(" b"), event("[DONE]"), send(END)],
        vec![send(HEAD), typed("a"), typed(" b"), event(done), send(END)],
        whole(200, r#"{"text":"a b","usage":{"type":"duration","seconds":1}}"#),
    ] {
        assert_eq!(reply(steps).assert_counts(1, 0).list("generated_texts"), [Value::from("a b")]);
    }
    assert_eq!(reply(vec![send(HEAD), piece("a"), send(END)]).outcomes(), ["truncated"]);
}

#[test]
fn a_dry_run_shows_the_form_without_its_bytes() {
    let ran = Client::new(&format!("run --dry-run {AUDIO}")).finish();
    ran.assert_says("name=\"language\"\n\nen\n").assert_says("\n(3244 bytes of WAV)\n--");
    assert!(!ran.stdout.contains('\u{fffd}'));
}
