# The template of the desktop: XFCE, Chromium, Firefox, and the programs that E2B's desktop SDK runs.
# All of it comes from Debian, so a build needs only the base image and Debian's mirror.
FROM debian:trixie-slim

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      xvfb x11-utils x11-xserver-utils xdotool scrot xclip x11vnc novnc net-tools procps \
      xfce4-session xfwm4 xfdesktop4 xfce4-panel xfce4-settings xfce4-terminal thunar mousepad \
      dbus-x11 xdg-utils libgtk-3-bin adwaita-icon-theme librsvg2-common fonts-dejavu-core fonts-liberation fonts-noto-color-emoji \
      chromium firefox-esr ca-certificates curl git python3-pip python-is-python3 \
 && rm -rf /var/lib/apt/lists/*

# The SDK's users know these by other names. Without a first layout, the panel asks for one.
RUN ln -s /usr/share/novnc /opt/noVNC \
 && ln -s /usr/bin/chromium /usr/local/bin/google-chrome \
 && cd /usr/share/applications \
 && sed '/^\[Desktop Entry\]/a NoDisplay=true' chromium.desktop > google-chrome.desktop \
 && sed '/^\[Desktop Entry\]/a NoDisplay=true' firefox-esr.desktop > firefox.desktop \
 && cp /etc/xdg/xfce4/panel/default.xml /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/xfce4-panel.xml \
 && sed -i 's/^WebBrowser=.*/WebBrowser=chromium/' /etc/xdg/xfce4/helpers.rc \
 && mkdir -p /etc/firefox/policies /usr/lib/chromium/extensions

# A layer keeps times less finely than the font cache does, so the one that apt made would be made again at every start.
RUN fc-cache -fs

ENV XDG_CURRENT_DESKTOP=XFCE NO_AT_BRIDGE=1

# On a busy machine a key stays down for long enough to repeat.
COPY <<'END' /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/keyboards.xml
<channel name="keyboards" version="1.0">
  <property name="Default" type="empty"><property name="KeyRepeat" type="bool" value="false"/></property>
</channel>
END

# With no GPU, shadows are costly.
COPY <<'END' /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/xfwm4.xml
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty"><property name="use_compositing" type="bool" value="false"/></property>
</channel>
END

# Each run adds its CA to this folder, as a policy of its own.
COPY <<'END' /etc/chromium/policies/managed/quiet.json
{
  "AdditionalDnsQueryTypesEnabled": false,
  "AlternateErrorPagesEnabled": false,
  "AutofillAddressEnabled": false,
  "AutofillCreditCardEnabled": false,
  "BrowserNetworkTimeQueriesEnabled": false,
  "BrowserSignin": 0,
  "ChromeVariations": 2,
  "CommandLineFlagSecurityWarningsEnabled": false,
  "ComponentUpdatesEnabled": false,
  "DNSInterceptionChecksEnabled": false,
  "DnsOverHttpsMode": "off",
  "HomepageIsNewTabPage": true,
  "MetricsReportingEnabled": false,
  "NetworkPredictionOptions": 2,
  "NewTabPageLocation": "about:blank",
  "PasswordManagerEnabled": false,
  "QuicAllowed": false,
  "SafeBrowsingProtectionLevel": 0,
  "SearchSuggestEnabled": false,
  "SpellcheckEnabled": false,
  "SyncDisabled": true,
  "TranslateEnabled": false
}
END

COPY <<'END' /etc/chromium.d/quiet
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-first-run --start-maximized --password-store=basic --disable-gpu --class=chromium-google-chrome"
# No policy stops these calls home, so they go to a port that Chromium refuses to use.
nowhere=http://127.0.0.1:9
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --gaia-url=$nowhere --gcm-checkin-url=$nowhere --component-updater=url-source=$nowhere"
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --disable-background-networking"
# Chromium's own sandbox needs an ordinary user, and user namespaces, which only gVisor gives.
if [ "$(id -u)" = 0 ] || ! unshare --user true 2>/dev/null; then
  CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"
fi
END

COPY <<'END' /etc/firefox/policies/policies.json
{
  "policies": {
    "Certificates": {"Install": ["/etc/glassroom/ca.pem"]},
    "CaptivePortal": false,
    "DisableAppUpdate": true,
    "DisableFirefoxAccounts": true,
    "DisableFirefoxStudies": true,
    "DisableSystemAddonUpdate": true,
    "DisableTelemetry": true,
    "DNSOverHTTPS": {"Enabled": false},
    "DontCheckDefaultBrowser": true,
    "ExtensionUpdate": false,
    "FirefoxHome": {"SponsoredTopSites": false, "SponsoredStories": false, "Stories": false, "Weather": false},
    "Homepage": {"StartPage": "none"},
    "NetworkPrediction": false,
    "NewTabPage": false,
    "OverrideFirstRunPage": "",
    "SearchSuggestEnabled": false,
    "SkipTermsOfUse": true
  }
}
END

COPY <<'END' /etc/firefox-esr/quiet.js
// What no policy turns off. Firefox's remote settings have no switch, so their host is taken for this one.
pref("app.normandy.enabled", false, locked);
pref("browser.region.network.url", "", locked);
pref("browser.safebrowsing.provider.google4.updateURL", "", locked);
pref("browser.safebrowsing.provider.google5.enabled", false, locked);
pref("browser.safebrowsing.provider.mozilla.updateURL", "", locked);
pref("dom.push.connection.enabled", false, locked);
pref("extensions.getAddons.cache.enabled", false, locked);
pref("media.gmp-manager.updateEnabled", false, locked);
pref("media.gmp-manager.url", "", locked);
pref("network.connectivity-service.enabled", false, locked);
pref("network.dns.localDomains", "firefox.settings.services.mozilla.com", locked);
pref("network.dns.native_https_query", false, locked);
END
