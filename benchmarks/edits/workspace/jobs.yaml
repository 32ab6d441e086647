build:
  retries: 1
deploy:
  retries: 1
