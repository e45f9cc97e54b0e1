ARG REGISTRY
FROM ${REGISTRY}/postgres:15
COPY items /www/cgi-bin/
RUN chmod 755 /www/cgi-bin/items
USER nobody
ENTRYPOINT ["httpd", "-f", "-p", "80", "-h", "/www"]
