package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheTunedQueueServesInTimeWhatNoAdmissionServesLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch{circuits: []circuit{chainOf(1)}, count: 200, overload: overload{load: 4, rate: 4, timeout: 5 * time.Second, slots: 1, queue: 3}}
		machine := make(chan struct{}, 1) // It makes one proof a second, in order.
		prove := func(context.Context, request) ([]proof, error) {
			machine <- struct{}{}
			time.Sleep(time.Second)
			<-machine
			return make([]proof, 1), nil
		}
		results := []result{{Admission: tuned, Jobs: b.count}, {Admission: "none", Jobs: b.count}}
		b.offer(t.Context(), b.limit(prove), &results[0])
		b.offer(t.Context(), prove, &results[1])
		time.Sleep(time.Hour)

		if a := results[0].Answers; a.InTime+a.Refused != b.count || float64(a.InTime) < 0.9*a.Capacity || float64(a.InTime) > a.Capacity {
			t.Errorf("the tuned queue: %+v", a)
		}
		if a := results[1].Answers; a.Refused != 0 || a.InTime > 10 {
			t.Errorf("no admission: %+v", a)
		}
		var out strings.Builder
		must(t, report(&out, false, results...))
		if !strings.Contains(out.String(), "refused on arrival") {
			t.Errorf("the report is\n%s", &out)
		}
	})
}
