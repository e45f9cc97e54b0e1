package policy

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/glassroom-sandbox/glassroom/internal/base/spelling"
	"github.com/glassroom-sandbox/glassroom/internal/base/userpath"
)

func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct:
		return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
	case reflect.Slice, reflect.Map, reflect.Pointer:
		return false
	}
	return true
}

// checkText refuses what word processors and wrong encodings do to text.
func checkText(node *yaml.Node) error {
	switch {
	case strings.ContainsRune(node.Value, '\ufffd'):
		return errors.New("it contains bytes that are not UTF-8; save the file as UTF-8")
	case node.Style == 0 && strings.IndexAny(node.Value, "\u2018\u2019\u201c\u201d\u201e") == 0:
		return errors.New(`it starts with a curly quote, which YAML does not take for a quote; retype it as "`)
	}
	return nil
}

// setScalar reads the text as written, whatever type YAML would give it, so
// that `no` stays a word in env and 1.10 keeps its zero.
func (d *decoder) setScalar(node *yaml.Node, v reflect.Value, info keyInfo) error {
	if err := checkText(node); err != nil {
		return err
	}
	if info.is(verbatim) {
		v.SetString(node.Value)
		return nil
	}
	text := strings.TrimSpace(node.Value)
	if text == "" {
		return errors.New("has no value; give it one, or remove it")
	}
	if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		return u.UnmarshalText([]byte(text))
	}
	if c, ok := reflect.TypeAssert[choice](v); ok {
		if text = strings.ToLower(text); !slices.Contains(c.choices(), text) {
			return fmt.Errorf("unknown value %.80q; %s", node.Value, spelling.Hint(text, c.choices()))
		}
	}
	switch v.Kind() {
	case reflect.String:
		text, err := d.normalise(text, info)
		v.SetString(text)
		return err
	case reflect.Bool:
		b, err := parseBool(text)
		v.SetBool(b)
		return err
	case reflect.Uint16:
		port, err := parsePort(text)
		v.SetUint(uint64(port))
		return err
	}
	n, err := parseNumber(text, info)
	switch {
	case err != nil:
		return err
	case v.Kind() == reflect.Float64:
		v.SetFloat(n)
	case n != math.Trunc(n):
		return fmt.Errorf("%q is not a whole number", text)
	case strings.Count(text, ".") == 1 && strings.HasSuffix(text, ".000"):
		return fmt.Errorf("the dot in %q could mark decimals or thousands; leave it out", text)
	default:
		v.SetInt(int64(n))
	}
	return nil
}

func (d *decoder) normalise(text string, info keyInfo) (string, error) {
	switch {
	case info.is(method):
		return strings.ToUpper(text), nil
	case info.is(lower):
		return strings.ToLower(text), nil
	case info.is(hostPath), info.is(command) && strings.Contains(text, "/"):
		return userpath.Expand(text, d.opts.Dir, d.opts.Home)
	case info.is(secretSource) && strings.HasPrefix(text, "file:"):
		file, err := userpath.Expand(strings.TrimSpace(text[len("file:"):]), d.opts.Dir, d.opts.Home)
		return "file:" + file, err
	case info.is(hostPattern):
		rule, _, err := parseDeny(text)
		if err != nil || rule.Host == "" {
			return text, err
		}
		return rule.Target(), nil
	}
	return text, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "y", "1":
		return true, nil
	case "false", "no", "off", "n", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.80q is not true or false", text)
}

// parseNumber reads 5, $5, 2_000_000, 2,000,000 and 2e6.
func parseNumber(text string, info keyInfo) (float64, error) {
	s := strings.ReplaceAll(text, "_", "")
	if info.is(dollars) {
		s = strings.TrimPrefix(s, "$")
	}
	if info.is(limit) && isNone(strings.ToLower(s)) {
		return 0, nil
	}
	if groups := strings.Split(s, ","); len(groups) > 2 && !slices.ContainsFunc(groups[1:], func(g string) bool { return len(g) != 3 }) {
		s = strings.Join(groups, "")
	}
	if strings.Contains(s, ",") {
		return 0, fmt.Errorf("the comma in %.80q could mark decimals or thousands; write 1.5 or 1500", text)
	}
	n, err := strconv.ParseFloat(s, 64)
	switch {
	case err != nil || !only(s, digits+".eE+-") || n < 0:
		return 0, fmt.Errorf("%.80q is not a positive number", text)
	case n > 1<<53:
		return 0, fmt.Errorf("%.80q is too large", text)
	case n == 0 && info.is(limit):
		return 0, errZero
	case n == 0 && !info.is(dollars):
		return 0, errors.New("must not be 0")
	}
	return n, nil
}
