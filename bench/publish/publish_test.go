package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/bench/kit"
)

var (
	met    = kit.Figure{Bench: "start", Work: "a <b>", Peer: "p", Unit: "ms", Ours: 1, Theirs: 2, Ratio: 0.5, Target: kit.AtMost(1)}
	missed = kit.Figure{Bench: "gateway", Work: "rate", Peer: "q", Unit: "MB/s", Ours: 20, Theirs: 10, Ratio: 2, Target: kit.AtLeast(4)}
)

func TestFill(t *testing.T) {
	const page = "one\n<!-- bench/start -->\nold\n<!-- end -->\ntwo\n<!-- bench/gateway -->\n<!-- end -->\nthree\n"
	got, err := fill(page, []kit.Figure{missed, met})
	want := "one\n<!-- bench/start -->\n" + kit.Table([]kit.Figure{met}) + "<!-- end -->\ntwo\n<!-- bench/gateway -->\n" +
		kit.Table([]kit.Figure{missed}) + "<!-- end -->\nthree\n"
	if got != want || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for cause, try := range map[string]struct {
		page    string
		figures []kit.Figure
	}{
		"gave no figures": {page, []kit.Figure{met}},
		"no place":        {"one\n", []kit.Figure{met}},
		"after it":        {"<!-- bench/start -->\n", []kit.Figure{met}},
	} {
		if _, err := fill(try.page, try.figures); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("wanted %q, got %v", cause, err)
		}
	}
}

func TestPlot(t *testing.T) {
	var svg struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(plot([]kit.Figure{met, missed, {Work: "no target"}})), &svg); err != nil {
		t.Fatal(err)
	}
	if len(svg.Rects) != 3 || svg.Rects[1].Width != "50" || svg.Rects[2].Width != "200" || svg.Texts[1] != "a <b>, beside p" {
		t.Errorf("got %+v", svg)
	}
}
