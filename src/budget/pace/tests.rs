//! The pace against providers that limit by window and by bucket, in simulated time.

use std::collections::VecDeque;

use super::*;

const LATENCY: f64 = 0.3;
const STEP: f64 = 0.01;

struct Provider {
    /// It takes `most` requests in `period` seconds.
    most: f64,
    period: f64,
    is_bucket: bool,
    has_headers: bool,
    accepted: Vec<f64>,
}

impl Provider {
    /// What is left at `time`, how long until one request fits, and how long until all do.
    fn room(&self, time: f64) -> (f64, f64, f64) {
        let rate = self.most / self.period;
        if self.is_bucket {
            let left = self.most.min(self.most + time * rate - self.accepted.len() as f64);
            return (left.floor(), (1.0 - left) / rate, (self.most - left) / rate);
        }
        let ends: Vec<_> =
            self.accepted.iter().map(|at| at + self.period - time).filter(|left| *left > 0.0).collect();
        (self.most - ends.len() as f64, *ends.first().unwrap_or(&0.0), *ends.last().unwrap_or(&0.0))
    }

    fn respond(&mut self, time: f64) -> Response {
        let is_accepted = self.room(time).0 >= 1.0;
        self.accepted.extend(is_accepted.then_some(time));
        let (left, wait, reset) = self.room(time);
        let mut headers = vec![("retry-after", wait.to_string())];
        if self.has_headers {
            headers.push(("x-ratelimit-limit-requests", self.most.to_string()));
            headers.push(("x-ratelimit-remaining-requests", left.to_string()));
            headers.push(("x-ratelimit-reset-requests", format!("{:.0}ms", reset * 1000.0)));
        }
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Response { status: if is_accepted { 200 } else { 429 }, headers }
    }

    fn least_time(&self, requests: usize) -> f64 {
        let beyond = requests as f64 - self.most;
        LATENCY + self.period * if self.is_bucket { beyond / self.most } else { (beyond / self.most).ceil() }
    }
}

/// The seconds until all are accepted, and the share of requests refused after the first second.
fn simulate(provider: &mut Provider, requests: usize) -> (f64, f64) {
    let (start, mut pace, mut on_the_way) =
        (Instant::now(), Pace::default(), VecDeque::<(f64, u64, Response)>::new());
    let (mut waiting, mut time, mut refused) = (requests, 0.0, 0.0);
    while waiting > 0 || !on_the_way.is_empty() {
        let now = start + Duration::from_secs_f64(time);
        while let Some((_, number, response)) = on_the_way.pop_front_if(|(arrival, ..)| *arrival <= time) {
            pace.answered(number, &response, now);
            if response.status == 200 {
                pace.succeeded();
            }
            if let Some(pushback) = response.pushback("") {
                assert!(pace.refused(number, pushback, &response, "", now));
                waiting += 1;
                refused += f64::from(time > 1.0);
            }
        }
        // The first goes alone, as it does to fill the cache.
        let most_on_the_way = if time < LATENCY { 1 } else { 64 };
        while waiting > 0 && on_the_way.len() < most_on_the_way && pace.earliest(1, now) == Some(now) {
            let (number, response) = (pace.send(1, now), provider.respond(time));
            let arrival = time + if response.status == 200 { LATENCY } else { STEP };
            on_the_way.insert(
                on_the_way.partition_point(|(other, ..)| *other <= arrival),
                (arrival, number, response),
            );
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
        for (most, period, requests) in
            [(50.0, 60.0, 90), (50.0, 60.0, 200), (50.0, 60.0, 640), (10.0, 4.0, 64), (500.0, 60.0, 3000)]
        {
            let mut provider = Provider { most, period, is_bucket, has_headers, accepted: Vec::new() };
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
        let (number, response) = (pace.send(1, now), Response { status: 503, ..Response::default() });
        assert!(tries == 0 || pace.earliest(1, now).is_none());
        pace.answered(number, &response, now);
        if !pace.refused(number, Pushback::Outage, &response, "", now) {
            break;
        }
        assert_eq!(pace.reason(1, now), Some("outage"));
        (now, tries) = (pace.earliest(1, now).unwrap(), tries + 1);
    }
    assert!((LONGEST_OUTAGE..LONGEST_OUTAGE + BACKOFF[1]).contains(&(now - start)) && tries < 30);
}

#[test]
fn a_lone_refusal_that_names_no_time_slows_nothing_afterwards() {
    let (start, mut pace) = (Instant::now(), Pace::default());
    let respond = |pace: &mut Pace, status, now| {
        let (number, response) = (pace.send(1, now), Response { status, ..Response::default() });
        pace.answered(number, &response, now);
        response.pushback("").map(|cause| pace.refused(number, cause, &response, "", now));
    };
    [200, 429].into_iter().for_each(|status| respond(&mut pace, status, start));
    let resumed = pace.earliest(1, start).unwrap();
    for _ in 0..20 {
        respond(&mut pace, 200, resumed);
        assert_eq!(pace.earliest(1, resumed), Some(resumed));
    }
}
