module lab-webhook-go

go 1.22
