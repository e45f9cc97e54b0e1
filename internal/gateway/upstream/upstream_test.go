package upstream

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"golang.org/x/net/http/httpproxy"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// fake is a network on which nothing is ever sent.
type fake struct {
	mu      sync.Mutex
	answers [][]string // one for each lookup
	dialled []string
	hangs   string // an address that never answers
}

func (f *fake) dialer(proxy httpproxy.Config) *Dialer {
	return NewDialer(Network{
		Resolve: func(context.Context, string) (addrs []netip.Addr, _ error) {
			for _, a := range f.answers[0] {
				addrs = append(addrs, netip.MustParseAddr(a))
			}
			f.answers = f.answers[1:]
			return addrs, nil
		},
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			f.mu.Lock()
			f.dialled = append(f.dialled, address)
			f.mu.Unlock()
			if address == f.hangs {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			conn, _ := net.Pipe()
			return conn, nil
		},
		OwnAddresses: func() ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("11.1.1.1"), netip.MustParseAddr("2a00::11")}, nil
		},
	}, proxy, nil)
}

// allowed is the decision on port 443 of an allowed host.
func allowed(t *testing.T, host string, private bool, fixed string) policy.Connection {
	t.Helper()
	p := policy.Default(policy.Standard)
	p.Network.Allow = []policy.HostRule{{Host: host, Private: private}}
	if fixed != "" {
		p.Network.Hosts = map[string]string{host: fixed}
	}
	rules, err := p.Compile()
	if err != nil {
		t.Fatal(err)
	}
	return rules.Connect(host, 443)
}

func TestAddressClasses(t *testing.T) {
	const public, private, forbidden = "public", "private", "forbidden"
	for want, addrs := range map[string][]string{
		public: {
			"1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "126.255.255.255", "128.0.0.0",
			"169.253.255.255", "169.255.0.0", "172.15.255.255", "172.32.0.0", "192.167.255.255", "192.169.0.0",
			"198.17.255.255", "198.20.0.0", "223.255.255.255", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1", "2002:b00:1::",
		},
		private: {
			"10.0.0.0", "10.255.255.255", "100.64.0.0", "100.127.255.255", "127.0.0.1", "127.255.255.255", "172.16.0.0",
			"172.31.255.255", "192.168.0.0", "192.168.255.255", "198.18.0.1", "198.19.255.255", "240.0.0.1", "::1", "fc00::", "fdff::1",
			"::ffff:127.0.0.1", "::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b::127.0.0.1", "2002:7f00:1::", "2002:c0a8:101::1",
			"11.1.1.1", "2a00::11", "64:ff9b::11.1.1.1", "::ffff:11.1.1.1", "2002:b01:101::1", "::127.0.0.1", "64:ff9b:1::1", "2001::1", "::ffff:0:10.0.0.1",
		},
		forbidden: {
			"0.0.0.0", "0.1.2.3", "169.254.0.0", "169.254.169.254", "169.254.170.2", "100.100.100.200", "168.63.129.16",
			"224.0.0.1", "255.255.255.255", "::", "fe80::1", "fe80::1%eth0", "ff02::1", "fd00:ec2::254",
			"::ffff:169.254.169.254", "64:ff9b::169.254.169.254", "2002:a9fe:a9fe::",
		},
	} {
		for _, addr := range addrs {
			for _, mayBePrivate := range []bool{false, true} {
				f := &fake{answers: [][]string{{addr}}}
				_, err := f.dialer(httpproxy.Config{}).Direct(t.Context(), allowed(t, "ok.test", mayBePrivate, ""))
				var refusal *AddressError
				if want == public || want == private && mayBePrivate {
					if err != nil || len(f.dialled) != 1 {
						t.Errorf("%s, private %v: dialled %v, %v", addr, mayBePrivate, f.dialled, err)
					}
				} else if !errors.As(err, &refusal) || len(f.dialled) != 0 {
					t.Errorf("%s, private %v: dialled %v, %v; want a refusal", addr, mayBePrivate, f.dialled, err)
				}
			}
		}
	}
}

func TestRebindingIsCheckedAtEachDial(t *testing.T) {
	f := &fake{answers: [][]string{{"10.0.0.1", "11.0.0.1"}, {"127.0.0.1"}}}
	d, target := f.dialer(httpproxy.Config{}), allowed(t, "ok.test", false, "")
	if _, err := d.Direct(t.Context(), target); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Direct(t.Context(), target); err == nil || err.Error() != "ok.test resolves to an address that the policy does not allow" {
		t.Errorf("second dial: %v", err)
	}
	if !slices.Equal(f.dialled, []string{"11.0.0.1:443"}) {
		t.Errorf("dialled %v", f.dialled)
	}
}

func TestADeadFamilyIsPassedOver(t *testing.T) {
	f := &fake{answers: [][]string{{"2a00::1", "2a00::2", "11.0.0.1"}}, hangs: "[2a00::1]:443"}
	if _, err := f.dialer(httpproxy.Config{}).Direct(t.Context(), allowed(t, "ok.test", false, "")); err != nil {
		t.Fatal(err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.dialled, "11.0.0.1:443") || slices.Contains(f.dialled, "[2a00::2]:443") {
		t.Errorf("dialled %v", f.dialled)
	}
}

func TestPrivateNamesNeverReachTheProxy(t *testing.T) {
	f := &fake{answers: [][]string{{"11.0.0.1", "10.0.0.1"}}}
	_, err := f.dialer(httpproxy.Config{HTTPSProxy: "proxy.test:3128"}).Web(t.Context(), allowed(t, "ok.test", false, ""), "https")
	if _, ok := errors.AsType[*AddressError](err); !ok || len(f.dialled) != 0 {
		t.Errorf("dialled %v, %v", f.dialled, err)
	}
}

func TestProxyChoice(t *testing.T) {
	d := new(fake).dialer(httpproxy.Config{HTTPSProxy: "secure.test:1", HTTPProxy: "http://plain.test:2", NoProxy: ".corp.test"})
	for _, c := range []struct {
		target       policy.Connection
		scheme, want string
	}{
		{allowed(t, "ok.test", false, ""), "https", "secure.test:1"},
		{allowed(t, "ok.test", false, ""), "http", "plain.test:2"},
		{allowed(t, "db.corp.test", false, ""), "https", ""},
		{allowed(t, "ok.test", false, "127.0.0.1"), "https", ""},
		{allowed(t, "ok.test", false, "11.0.0.1"), "https", "secure.test:1"},
	} {
		got := ""
		via, err := d.Proxy(c.target, c.scheme)
		if via != nil {
			got = via.Host
		}
		if err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	_, err := new(fake).dialer(httpproxy.Config{HTTPSProxy: "http://user:pass word@["}).Proxy(allowed(t, "ok.test", false, ""), "https")
	if err == nil || err.Error() != "the host's proxy setting HTTPS_PROXY is not a URL" {
		t.Errorf("a bad setting gave %v", err)
	}
}
