package presets

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// installedPlugins returns, by NAME@MARKETPLACE, the installation of each plugin that the user has switched on or
// has installed for this project. The settings keep no others, which Claude Code would try to fetch.
func (s claudeSetup) installedPlugins() table {
	all := tableAt(s.readSettings(s.in("plugins/installed_plugins.json").host, maxSettings), "plugins")
	enabled, plugins := tableAt(s.settings, "enabledPlugins"), table{}
	for id := range all {
		installations, _ := all[id].([]any)
		for _, installation := range installations {
			entry, _ := installation.(table)
			if entry["scope"] == "user" && enabled[id] == true || s.Project != "" && entry["projectPath"] == s.Project {
				plugins[id] = entry
			}
		}
	}
	for id := range enabled {
		if plugins[id] == nil {
			delete(enabled, id)
		}
	}
	return plugins
}

// bringPlugins copies each plugin into a marketplace that has only the user's plugins, so that nothing needs fetching.
func (s claudeSetup) bringPlugins(plugins table) {
	known := s.readSettings(s.in("plugins/known_marketplaces.json").host, maxSettings)
	wanted := map[string][]string{}
	for _, id := range sortedKeys(plugins) {
		if name, market, _ := strings.Cut(id, "@"); filepath.IsLocal(name) && filepath.IsLocal(market) {
			wanted[market] = append(wanted[market], name)
		}
	}
	installed, markets := table{}, table{}
	for _, market := range slices.Sorted(maps.Keys(wanted)) {
		folder := s.in(path.Join("plugins/marketplaces", market))
		listing := filepath.Join(textAt(tableAt(known, market), "installLocation"), ".claude-plugin/marketplace.json")
		listed, _ := s.readSettings(listing, maxSetupFile)["plugins"].([]any)
		var offers []any
		for _, name := range wanted[market] {
			entry := only(tableAt(plugins, name+"@"+market), "scope", "projectPath", "installPath", "version", "installedAt", "lastUpdated")
			s.bringWhole(source{textAt(entry, "installPath"), folder.join(name).inside})
			entry["installPath"], installed[name+"@"+market] = folder.join(name).host, []any{entry}
			offer := table{"name": name}
			for _, other := range listed {
				if other, _ := other.(table); other["name"] == name {
					offer = other // it may be all that says what the plugin has
				}
			}
			offer["source"], offers = "./"+name, append(offers, offer)
		}
		offered := table{"name": market, "owner": table{"name": market}, "plugins": offers}
		s.addCleaned(folder.inside+"/.claude-plugin/marketplace.json", offered)
		entry := only(tableAt(known, market), "source", "lastUpdated")
		if origin := tableAt(entry, "source"); origin["source"] == "directory" || origin["source"] == "file" {
			entry["source"] = table{"source": "directory", "path": folder.host}
		}
		entry["installLocation"], entry["autoUpdate"], markets[market] = folder.host, false, entry
	}
	if len(installed) > 0 {
		s.addCleaned(".claude/plugins/installed_plugins.json", table{"version": 2, "plugins": installed})
		s.addCleaned(".claude/plugins/known_marketplaces.json", markets)
	}
}
