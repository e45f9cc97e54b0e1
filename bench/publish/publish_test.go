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
	got, err := fill(page, []kit.Figure{missed, met}, nil)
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
		if _, err := fill(try.page, try.figures, []string{"start", "gateway"}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("wanted %q, got %v", cause, err)
		}
	}
}

func TestFillShowsTheHostWhereItWasMeasured(t *testing.T) {
	withHost := met
	withHost.Host, withHost.OverHost = 0.25, 4
	got, err := fill("<!-- bench/start -->\n<!-- end -->\n<!-- bench/gateway -->\n<!-- end -->\n", []kit.Figure{withHost, met, missed}, nil)
	const want = `<!-- bench/start -->
| Work | Glassroom | Beside | Ratio | Target | The host, and the ratio to it |
|---|---|---|---|---|---|
| a <b> | 1.00 ms | p, 2.00 ms | 0.50 | ≤ 1 | 0.25 ms, 4.0 |
| a <b> | 1.00 ms | p, 2.00 ms | 0.50 | ≤ 1 |  |
<!-- end -->
<!-- bench/gateway -->
| Work | Glassroom | Beside | Ratio | Target |
|---|---|---|---|---|
| rate | 20.0 MB/s | q, 10.0 MB/s | **2.00, missed** | ≥ 4 |
<!-- end -->
`
	if got != want || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestOneTableIsPublishedAlone(t *testing.T) {
	kept := "<!-- bench/gateway -->\n" + kit.Table([]kit.Figure{missed, {Work: "no target"}}) + "<!-- end -->\n"
	page, err := fill("<!-- bench/start -->\nold\n<!-- end -->\n"+kept, []kit.Figure{met}, []string{"start"})
	if err != nil || !strings.HasSuffix(page, kept) || strings.Contains(page, "old") {
		t.Fatalf("got %q, %v", page, err)
	}
	if got, want := plot(targetsIn(page)), plot([]kit.Figure{met, missed}); got != want {
		t.Errorf("the plot of the tables is %s, and that of the figures %s", got, want)
	}
}

func TestANarrowMissStaysOneInThePlot(t *testing.T) {
	for _, f := range []kit.Figure{{Ratio: 1.002, Target: kit.AtMost(1)}, {Ratio: 0.998, Target: kit.AtLeast(1)}} {
		if got := targetsIn("<!-- bench/start -->\n" + kit.Table([]kit.Figure{f})); len(got) != 1 || !got[0].Missed() {
			t.Errorf("%+v was read back as %+v", f, got)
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
