package policy

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// none is how a file spells a limit of zero, which is no limit.
const none = "none"

func isNone(s string) bool { return s == none || s == "unlimited" }

var errZero = errors.New(`0 could mean "nothing" or "no limit"; write an amount, or none for no limit`)

// cutNumber splits "1.5 GiB" into 1.5 and "GiB".
func cutNumber(s string) (float64, string, error) {
	end := strings.IndexFunc(s, func(r rune) bool { return !strings.ContainsRune("0123456789._,", r) })
	if end < 0 {
		end = len(s)
	}
	if strings.Contains(s[:end], ",") {
		return 0, "", errors.New("a comma could mark decimals or thousands; write 1.5 or 1500")
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(s[:end], "_", ""), 64)
	if err != nil {
		return 0, "", errors.New("it must start with a positive number")
	}
	return n, strings.TrimSpace(s[end:]), nil
}

func fold(text []byte) string { return strings.ToLower(strings.TrimSpace(string(text))) }

// Size is a number of bytes. In text, k, KB and KiB all mean 1024, as they do
// for Docker, and so on upwards.
type Size int64

// The units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// String spells the size as in a policy file.
func (s Size) String() string {
	if s == 0 {
		return none
	}
	for i, unit := range []Size{TiB, GiB, MiB, KiB} {
		if s%unit == 0 {
			return fmt.Sprintf("%d%ciB", s/unit, "TGMK"[i])
		}
	}
	return fmt.Sprintf("%dB", int64(s))
}

// MarshalText writes the size as in a policy file.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads 512m, 512MB, 512 MiB, a number of bytes, or none.
func (s *Size) UnmarshalText(text []byte) error {
	size, err := parseSize(fold(text))
	if err != nil {
		return fmt.Errorf("%q is not a size such as 512MiB: %w", text, err)
	}
	*s = size
	return nil
}

func parseSize(s string) (Size, error) {
	if isNone(s) {
		return 0, nil
	}
	n, unit, err := cutNumber(s)
	if err != nil {
		return 0, err
	}
	switch unit {
	case "":
		// Other tools count a bare 512 in megabytes, and nobody means 512 bytes.
		if n > 0 && n < float64(MiB) {
			return 0, fmt.Errorf("it needs a unit, such as %[1]sMiB or %[1]sB", s)
		}
	case "b", "byte", "bytes":
	default:
		power := strings.IndexByte("kmgt", unit[0])
		if rest := unit[1:]; power < 0 || rest != "" && rest != "b" && rest != "i" && rest != "ib" {
			return 0, fmt.Errorf("the unit %q is not one of B, KiB, MiB, GiB and TiB", unit)
		}
		n *= float64(KiB << (10 * power))
	}
	switch {
	case n < 1:
		return 0, errZero
	case n > 1<<53:
		return 0, errors.New("it is too large; write none for no limit")
	}
	return Size(n), nil
}

// Throughput is a number of bytes a second.
type Throughput int64

// String spells the throughput as in a policy file.
func (t Throughput) String() string {
	if t == 0 {
		return none
	}
	return Size(t).String() + "/s"
}

// MarshalText writes the throughput as in a policy file.
func (t Throughput) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads a Size, with or without "/s".
func (t *Throughput) UnmarshalText(text []byte) error {
	amount, per, cut := strings.Cut(fold(text), "/")
	size, err := parseSize(strings.TrimSpace(amount))
	if cut && timeUnit(strings.TrimSpace(per)) != time.Second {
		err = errors.New("it must be per second")
	}
	if err != nil {
		return fmt.Errorf("%q is not a speed such as 200MiB/s: %w", text, err)
	}
	*t = Throughput(size)
	return nil
}

// Duration is a time.Duration that reads and writes as in a policy file.
type Duration time.Duration

// Std returns d as a time.Duration.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// String spells the duration as in a policy file.
func (d Duration) String() string {
	if d == 0 {
		return none
	}
	s := d.Std().String()
	if strings.HasSuffix(s, "m0s") {
		s = s[:len(s)-2]
	}
	if strings.HasSuffix(s, "h0m") {
		s = s[:len(s)-2]
	}
	return s
}

// MarshalText writes the duration as in a policy file.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads 90s, 1h30m, 10 minutes, 2d, or none.
func (d *Duration) UnmarshalText(text []byte) error {
	span, err := parseDuration(fold(text))
	if err != nil {
		return fmt.Errorf("%q is not a time such as 90s, 10m or 8h: %w", text, err)
	}
	*d = Duration(span)
	return nil
}

func parseDuration(s string) (time.Duration, error) {
	if isNone(s) {
		return 0, nil
	}
	var total float64
	for first := true; first || s != ""; first = false {
		n, rest, err := cutNumber(s)
		if err != nil {
			return 0, err
		}
		end := strings.IndexAny(rest+" ", "0123456789 ")
		unit := timeUnit(rest[:end])
		if unit == 0 && n != 0 {
			return 0, errors.New("each number needs one of the units ms, s, m, h and d")
		}
		total += n * float64(unit)
		s = strings.TrimSpace(rest[end:])
	}
	switch {
	case total == 0:
		return 0, errZero
	case total < float64(time.Millisecond):
		return 0, errors.New("it is under a millisecond")
	case total > math.MaxInt64/2:
		return 0, errors.New("it is too long; write none for no limit")
	}
	return time.Duration(total).Round(time.Millisecond), nil
}

func timeUnit(name string) time.Duration {
	switch name {
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	}
	return 0
}

// Rate is a number of requests in a span of time. The zero Rate is no limit.
type Rate struct {
	Count int
	Per   time.Duration
}

// String spells the rate as in a policy file.
func (r Rate) String() string {
	if r == (Rate{}) {
		return none
	}
	for _, unit := range []string{"s", "min", "h", "day"} {
		if r.Per == timeUnit(unit) {
			return fmt.Sprintf("%d/%s", r.Count, unit)
		}
	}
	return fmt.Sprintf("%d/%s", r.Count, Duration(r.Per))
}

// MarshalText writes the rate as in a policy file.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads 60/min, 5 per second, 100/10m, or none.
func (r *Rate) UnmarshalText(text []byte) error {
	s := fold(text)
	if isNone(s) {
		*r = Rate{}
		return nil
	}
	count, span, _ := strings.Cut(strings.Replace(s, " per ", "/", 1), "/")
	span = strings.TrimSpace(span)
	per := timeUnit(span)
	if per == 0 {
		per, _ = parseDuration(span)
	}
	n, err := strconv.Atoi(strings.TrimSpace(count))
	if err != nil || n < 1 || per == 0 {
		return fmt.Errorf("%q is not a rate such as 60/min, 5/s or 1000/day", text)
	}
	*r = Rate{Count: n, Per: per}
	return nil
}

// String spells the ports as in a policy file.
func (m PortMap) String() string {
	if m.Host == m.Inside {
		return strconv.Itoa(int(m.Inside))
	}
	return fmt.Sprintf("%d:%d", m.Host, m.Inside)
}

// MarshalText writes the ports as in a policy file.
func (m PortMap) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads PORT or HOSTPORT:PORT.
func (m *PortMap) UnmarshalText(text []byte) error {
	host, inside, two := strings.Cut(fold(text), ":")
	if !two {
		inside = host
	}
	hostPort, hostErr := strconv.ParseUint(host, 10, 16)
	insidePort, err := parsePort(inside)
	if hostErr != nil || err != nil {
		return fmt.Errorf("%q is not PORT or HOSTPORT:PORT, with ports from 1 to 65535", text)
	}
	*m = PortMap{Host: uint16(hostPort), Inside: insidePort}
	return nil
}

func parsePort(s string) (uint16, error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", s)
	}
	return uint16(port), nil
}
