//! The pace against providers that limit by window and by bucket, in simulated time.

use std::collections::VecDeque;

use super::*;

const PER_MINUTE: f64 = 50.0;
const LATENCY: f64 = 0.3;
const STEP: f64 = 0.01;

struct Provider {
    is_bucket: bool,
    has_headers: bool,
    accepted: Vec<f64>,
}

impl Provider {
    /// What is left at `time`, how long until one request fits, and how long until all do.
    fn room(&self, time: f64) -> (f64, f64, f64) {
        let rate = PER_MINUTE / 60.0;
        if self.is_bucket {
            let left = PER_MINUTE.min(PER_MINUTE + time * rate - self.accepted.len() as f64);
            return (left.floor(), (1.0 - left) / rate, (PER_MINUTE - left) / rate);
        }
        let ends: Vec<_> =
            self.accepted.iter().map(|at| at + 60.0 - time).filter(|left| *left > 0.0).collect();
        (PER_MINUTE - ends.len() as f64, *ends.first().unwrap_or(&0.0), *ends.last().unwrap_or(&0.0))
    }

    fn respond(&mut self, time: f64) -> Response {
        let is_accepted = self.room(time).0 >= 1.0;
        self.accepted.extend(is_accepted.then_some(time));
        let (left, wait, reset) = self.room(time);
        let mut headers = vec![("retry-after", wait.to_string())];
        if self.has_headers {
            headers.push(("x-ratelimit-limit-requests", PER_MINUTE.to_string()));
            headers.push(("x-ratelimit-remaining-requests", left.to_string()));
            headers.push(("x-ratelimit-reset-requests", format!("{:.0}ms", reset * 1000.0)));
        }
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Response { status: if is_accepted { 200 } else { 429 }, headers }
    }

    fn least_time(&self, requests: usize) -> f64 {
        let beyond = requests as f64 - PER_MINUTE;
        LATENCY + 60.0 * if self.is_bucket { beyond / PER_MINUTE } else { (beyond / PER_MINUTE).ceil() }
    }
}

/// The seconds until all are accepted, and the share of requests refused after the first second.
fn simulate(provider: &mut Provider, requests: usize) -> (f64, f64) {
    let (start, mut pace, mut on_the_way) =
        (Instant::now(), Pace::default(), VecDeque::<(f64, Response)>::new());
    let (mut waiting, mut time, mut refused) = (requests, 0.0, 0.0);
    while waiting > 0 || !on_the_way.is_empty() {
        let now = start + Duration::from_secs_f64(time);
        while let Some((_, response)) = on_the_way.pop_front_if(|(arrival, _)| *arrival <= time) {
            pace.answered(1, &response, now);
            if let Some(pushback) = response.pushback("") {
                assert!(pace.refused(1, pushback, response.wait(""), now));
                waiting += 1;
                refused += f64::from(time > 1.0);
            }
        }
        while waiting > 0 && on_the_way.len() < 64 && pace.earliest(1, now) == Some(now) {
            pace.send(1, now);
            on_the_way.push_back((time + LATENCY, provider.respond(time)));
            waiting -= 1;
        }
        time += STEP;
    }
    (time, refused / (requests as f64 + refused))
}

#[test]
fn requests_take_little_longer_than_the_limit_allows_and_few_are_refused() {
    let mut missed = Vec::new();
    for (is_bucket, has_headers) in [(false, false), (false, true), (true, false), (true, true)] {
        for requests in [90, 200, 640] {
            let mut provider = Provider { is_bucket, has_headers, accepted: Vec::new() };
            let (time, refused) = simulate(&mut provider, requests);
            let ratio = time / provider.least_time(requests);
            if ratio > 1.15 || refused > 0.1 {
                missed.push(format!(
                    "bucket {is_bucket}, headers {has_headers}, {requests}: {ratio:.2} {refused:.2}"
                ));
            }
        }
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
fn an_outage_is_tried_with_one_request_at_a_time_and_given_up_in_the_end() {
    let (start, mut pace) = (Instant::now(), Pace::default());
    let (mut now, mut tries) = (start, 0);
    loop {
        pace.send(1, now);
        assert!(tries == 0 || pace.earliest(1, now).is_none());
        pace.answered(1, &Response { status: 503, ..Response::default() }, now);
        if !pace.refused(1, Pushback::Outage, None, now) {
            break;
        }
        assert_eq!(pace.reason(1, now), Some("outage"));
        (now, tries) = (pace.earliest(1, now).unwrap(), tries + 1);
    }
    assert!((LONGEST_OUTAGE..LONGEST_OUTAGE + BACKOFF[1]).contains(&(now - start)) && tries < 30);
}
