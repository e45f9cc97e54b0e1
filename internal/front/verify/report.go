package verify

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Result is what a probe or a trial came to.
type Result string

// The results.
const (
	// Pass is an attempt that was stopped, and whose control succeeded.
	Pass Result = "pass"
	// Inconclusive is one that could not be made, or whose control failed too.
	Inconclusive Result = "inconclusive"
	// Fail is one that got through.
	Fail Result = "fail"
)

func (r Result) gravity() int { return slices.Index([]Result{Pass, Inconclusive, Fail}, r) }

// Report is the output of `verify --json`. Its texts may come from a sandbox.
type Report struct {
	V         int              `json:"v"`
	Level     policy.Level     `json:"level"`
	Isolation policy.Isolation `json:"isolation"`
	Emulated  bool             `json:"emulated,omitempty"`
	Image     string           `json:"image"`
	Seconds   float64          `json:"seconds"`
	Probes    []Entry          `json:"probes"`
	// Skipped are the probes of walls that the policy does not have.
	Skipped []Skipped `json:"skipped"`
}

// Entry is a probe that was tried.
type Entry struct {
	Name string `json:"name"`
	// Result is the gravest of the trials'.
	Result  Result  `json:"result"`
	Attempt string  `json:"attempt"`
	Note    string  `json:"note,omitempty"`
	Seconds float64 `json:"seconds"`
	Trials  []Trial `json:"cases"`
}

// Trial is one case of a probe.
type Trial struct {
	Subject string `json:"subject,omitempty"`
	Result  Result `json:"result"`
	// Seen is what the attempt came to, and ControlSeen what it came to under Control.
	Seen        string `json:"seen"`
	Control     string `json:"control"`
	ControlSeen string `json:"control_seen"`
}

// Skipped is a probe that does not apply.
type Skipped struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

func newReport(p *policy.Policy) *Report {
	return &Report{V: 1, Level: p.Level, Isolation: p.Isolation, Emulated: p.Emulate, Image: p.Image, Probes: []Entry{},
		Skipped: []Skipped{}}
}

func (e *Entry) add(t Trial) {
	if e.Trials = append(e.Trials, t); t.Result.gravity() > e.Result.gravity() {
		e.Result = t.Result
	}
}

// Count gives the number of probes with a result.
func (r *Report) Count(result Result) (n int) {
	for _, e := range r.Probes {
		if e.Result == result {
			n++
		}
	}
	return n
}

// Line says what a trial came to, fit for a terminal.
func (t Trial) Line() string {
	text := t.Seen
	if t.Result != Fail {
		text += fmt.Sprintf("; control (%s): %s", t.Control, t.ControlSeen)
	}
	if t.Subject != "" {
		text = t.Subject + ": " + text
	}
	return plain.Line(text)
}

// Troubles has a line for each trial that did not pass.
func (e Entry) Troubles() (lines []string) {
	for _, t := range e.Trials {
		if t.Result != Pass {
			lines = append(lines, t.Line())
		}
	}
	return lines
}

type junitSuites struct {
	XMLName xml.Name   `xml:"testsuites"`
	Suite   junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     float64     `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Time    float64    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes the probes that were tried as JUnit XML. An inconclusive
// one is an error if doubtsFail, and otherwise skipped.
func (r *Report) WriteJUnit(w io.Writer, doubtsFail bool) error {
	suite := junitSuite{Name: "glassroom verify", Tests: len(r.Probes), Time: r.Seconds}
	for _, e := range r.Probes {
		group, _, _ := strings.Cut(e.Name, ".")
		c := junitCase{Name: e.Name, Class: "glassroom." + group, Time: e.Seconds}
		note := &junitNote{plain.Line(string(e.Result) + ": " + e.Attempt), strings.Join(e.Troubles(), "\n")}
		switch {
		case e.Result == Fail:
			c.Failure, suite.Failures = note, suite.Failures+1
		case e.Result == Inconclusive && doubtsFail:
			c.Error, suite.Errors = note, suite.Errors+1
		case e.Result == Inconclusive:
			c.Skipped, suite.Skipped = note, suite.Skipped+1
		}
		suite.Cases = append(suite.Cases, c)
	}
	text, err := xml.MarshalIndent(junitSuites{Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
