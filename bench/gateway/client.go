package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// task is one measurement that the client is asked for, on its stdin.
type task struct {
	URL      string
	Workers  int
	Duration time.Duration // zero is one request for each worker
	Upload   int64         // the size of each request's body
}

// result is the client's answer, on its stdout.
type result struct {
	Requests int
	Bytes    int64
	Elapsed  time.Duration
	Median   time.Duration
}

// runClient does tasks until its stdin ends. Its roots and its proxy come from
// the environment, so it is the same program on every route.
func runClient() error {
	tasks, results := json.NewDecoder(bufio.NewReader(os.Stdin)), json.NewEncoder(os.Stdout)
	for {
		var t task
		if err := tasks.Decode(&t); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r, err := t.run()
		if err != nil {
			return err
		}
		if err := results.Encode(r); err != nil {
			return err
		}
	}
}

func (t task) run() (result, error) {
	transport := &http.Transport{MaxIdleConnsPerHost: t.Workers, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(true)
	if proxy := os.Getenv("BENCH_PROXY"); proxy != "" {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy})
	}
	defer transport.CloseIdleConnections()
	var (
		workers sync.WaitGroup
		bytes   atomic.Int64
		times   = make([][]time.Duration, t.Workers)
		errs    = make([]error, t.Workers)
		start   = time.Now()
	)
	for i := range t.Workers {
		workers.Go(func() {
			for errs[i] == nil && (times[i] == nil || time.Since(start) < t.Duration) {
				began := time.Now()
				var n int64
				n, errs[i] = t.request(transport)
				times[i] = append(times[i], time.Since(began))
				bytes.Add(n)
			}
		})
	}
	workers.Wait()
	elapsed, all := time.Since(start), slices.Concat(times...)
	slices.Sort(all)
	return result{len(all), bytes.Load(), elapsed, all[len(all)/2]}, errors.Join(errs...)
}

// request returns the bytes moved in both directions.
func (t task) request(transport *http.Transport) (int64, error) {
	req, err := http.NewRequest(http.MethodGet, t.URL, nil)
	if err != nil {
		return 0, err
	}
	if t.Upload > 0 {
		req.Method, req.Body, req.ContentLength = http.MethodPost, io.NopCloser(io.LimitReader(filler{}, t.Upload)), t.Upload
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", t.URL, resp.Status)
	}
	return n + t.Upload, err
}

// filler is an endless stream of whatever its reader's buffer holds.
type filler struct{}

func (filler) Read(p []byte) (int, error) { return len(p), nil }
