package dns

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func query(name string, kind dnsmessage.Type) []byte {
	packed, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		panic(err)
	}
	return packed
}

func onlyOK(name, _ string) bool { return name == "ok.test" }

func TestAnswer(t *testing.T) {
	s := &Server{Allow: onlyOK}
	for _, c := range []struct {
		name   string
		kind   dnsmessage.Type
		code   dnsmessage.RCode
		answer string
	}{
		{"ok.test.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "198.19.0.1"},
		{"OK.Test.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "198.19.0.1"},
		{"ok.test.", dnsmessage.TypeAAAA, dnsmessage.RCodeSuccess, ""},
		{"ok.test.", dnsmessage.TypeTXT, dnsmessage.RCodeSuccess, ""},
		{"o\u212a.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, ""},
		{"no.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, ""},
		{"no.test.", dnsmessage.TypeMX, dnsmessage.RCodeNameError, ""},
		{"app.localhost.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "127.0.0.1"},
		{"1.0.19.198.in-addr.arpa.", dnsmessage.TypePTR, dnsmessage.RCodeSuccess, "ok.test."},
		{"2.0.19.198.in-addr.arpa.", dnsmessage.TypePTR, dnsmessage.RCodeNameError, ""},
	} {
		var reply dnsmessage.Message
		if err := reply.Unpack(s.Answer(query(c.name, c.kind))); err != nil {
			t.Fatal(err)
		}
		answer := ""
		for _, a := range reply.Answers {
			switch body := a.Body.(type) {
			case *dnsmessage.AResource:
				answer += netip.AddrFrom4(body.A).String()
			case *dnsmessage.PTRResource:
				answer += body.PTR.String()
			}
		}
		if reply.ID != 7 || reply.RCode != c.code || answer != c.answer || reply.Questions[0].Name.String() != c.name {
			t.Errorf("%s %s: %s %q", c.name, c.kind, reply.RCode, answer)
		}
	}
}

func TestNamesAreBounded(t *testing.T) {
	var names Names
	first := names.Address("first.test")
	for i := range 5 * MaxNames {
		name := fmt.Sprintf("n%d.test", i)
		addr := names.Address(name)
		if got, _ := names.Name(addr); got != name || !Pool.Contains(addr) {
			t.Fatalf("%s has %s, which belongs to %q", name, addr, got)
		}
		if i == 2*MaxNames {
			if stale, ok := names.Name(first); ok {
				t.Errorf("an old address belongs to %s", stale)
			}
		}
	}
	if len(names.byName) != MaxNames || len(names.byAddr) != MaxNames {
		t.Errorf("%d names and %d addresses are kept", len(names.byName), len(names.byAddr))
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(query("ok.test.", dnsmessage.TypeA))
	f.Add(query("1.0.19.198.in-addr.arpa.", dnsmessage.TypePTR))
	f.Fuzz(func(t *testing.T, in []byte) {
		s := &Server{Allow: onlyOK}
		if reply := s.Answer(in); len(reply) > 512 {
			t.Errorf("a reply of %d bytes", len(reply))
		}
		for name := range s.Names.byName {
			if name != "ok.test" {
				t.Errorf("%q got an address", name)
			}
		}
	})
}
