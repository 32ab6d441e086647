build:
	gcc main.c
	echo done
